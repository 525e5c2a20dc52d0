"""Reading a trial's weights, and saving the backbone that probes share."""

import json

import safetensors.numpy

from raysearch.errors import StorageError
from raysearch.store.folder import Folder
from raysearch.store.layout import WEIGHTS, backbone_file, trial_file
from raysearch.store.records import Backbone
from raysearch.store.seals import checksum

BACKBONE_KEY = "backbone_sha256"
"""The tensor in a probe's weights that holds its backbone's SHA-256."""


def save_backbone(folder: Folder, content: bytes) -> Backbone:
    """Write it, unless an earlier probe has left an intact copy."""
    backbone = Backbone(sha256=checksum(content), size=len(content))
    if folder.checksum(backbone.file) != backbone.sha256:
        folder.write(backbone.file, content)
    return backbone


def read_weights(folder: Folder, trial_id: str, sha256: str) -> list[bytes]:
    """The safetensors files that together hold a trial's weights: one, or a probe's head and its backbone."""
    weights = _read_intact(folder, trial_file(trial_id, WEIGHTS), sha256)
    if BACKBONE_KEY not in _header(weights):
        return [weights]
    backbone_sha256 = safetensors.numpy.load(weights)[BACKBONE_KEY].tobytes().decode()
    return [weights, _read_intact(folder, backbone_file(backbone_sha256), backbone_sha256)]


def _header(content: bytes) -> dict[str, object]:
    """A safetensors file starts with the length of its header, which lists the tensors."""
    length = int.from_bytes(content[:8], "little")
    return dict(json.loads(content[8 : 8 + length]))


def _read_intact(folder: Folder, name: str, sha256: str) -> bytes:
    content = folder.read(name)
    if content is None or checksum(content) != sha256:
        raise StorageError(
            f"{folder}/{name} is missing or damaged. Once it is deleted, `raysearch run` trains it again"
        )
    return content
