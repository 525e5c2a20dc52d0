"""The checksums that are saved beside files and records, so that damage shows."""

import hashlib
import json
from typing import Any

import msgspec


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def seal(body: Any) -> str:
    """The checksum of values as JSON."""
    return checksum(json.dumps(body).encode())


def seal_record(body: Any) -> bytes:
    """The content of a record's file."""
    return json.dumps({"sha256": seal(body), "record": body}).encode()


class _SealedRecord(msgspec.Struct):
    sha256: str
    record: msgspec.Raw


def unseal_record(content: bytes) -> Any:
    """The body that `seal_record` was given. Raises `ValueError` if the content is damaged."""
    try:
        sealed = msgspec.json.decode(content, type=_SealedRecord)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
    text = bytes(sealed.record)
    body = json.loads(text)
    # The text is what was sealed, unless an editor has laid it out anew.
    if sealed.sha256 != checksum(text) and sealed.sha256 != seal(body):
        raise ValueError("The record does not match its checksum")
    return body
