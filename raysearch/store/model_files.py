"""A given model's file, and those that belong beside it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from raysearch.errors import InputError, first_line
from raysearch.spec.recipe import Model
from raysearch.store.folder import split_options
from raysearch.store.user_files import read_file, read_if_there

DESCRIPTION, PRIVATE = ".json", ".private.json"
"""What an export's two other files add to its name."""
ONNX_LIMIT = 2**31 - 2**20
"""A protocol buffer holds less than 2 GiB."""


def beside(path: str, suffix: str) -> str:
    """A URI keeps its options at its end."""
    return suffix.join(split_options(path))


def read_companions(path: str) -> dict[str, bytes]:
    """By suffix, what must be copied along with a model's file."""
    found = {suffix: read_if_there(beside(path, suffix)) for suffix in (DESCRIPTION, PRIVATE)}
    return {suffix: content for suffix, content in found.items() if content is not None}


def companion_paths(path: str) -> list[str]:
    """For a copy of local files as they are: an export's other files, and an ONNX file's weights."""
    paths = [beside(path, suffix) for suffix in (DESCRIPTION, PRIVATE)]
    if path.lower().endswith(".onnx") and (graph := parse_onnx(read_file(path))):
        paths += {str(_weights_file(path, tensor)) for tensor in external_tensors(graph)}
    return [found for found in paths if os.path.exists(found)]


def read_model_file(model: Model) -> bytes:
    """The content of `model.path`. ONNX weights that lie in other files are put inside."""
    path = str(model.path)
    content = read_file(path)
    graph = parse_onnx(content) if model.is_onnx else None
    if graph is None or not (tensors := list(external_tensors(graph))):
        return content
    room = ONNX_LIMIT - len(content)
    for tensor in tensors:
        weights = _read_weights(path, tensor, room)
        room -= len(weights)
        tensor.raw_data = weights
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    return bytes(graph.SerializeToString(deterministic=True))


def parse_onnx(content: bytes) -> Any:
    """The `ModelProto`, or None if this is no ONNX file. No other file is read."""
    import onnx

    with suppress(Exception):  # Loading it says why.
        return onnx.load_model_from_string(content)
    return None


def external_tensors(message: Any) -> Iterator[Any]:
    """At any depth: besides the weights, constants, subgraphs and functions can hold tensors."""
    if message.DESCRIPTOR.name == "TensorProto":
        if message.data_location == message.EXTERNAL:
            yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from external_tensors(part)


def _weights_file(path: str, tensor: Any) -> Path:
    location = next((entry.value for entry in tensor.external_data if entry.key == "location"), "")
    if "://" in path:
        raise InputError(f"The weights of {split_options(path)[0]} are in another file. Download both.")
    folder = Path(path).parent
    # Hugging Face's cache links a model and its weights to files in one other folder.
    allowed = (folder.resolve(), Path(path).resolve().parent)
    is_plain = location.isprintable() and not os.path.isabs(location) and ".." not in Path(location).parts
    if not is_plain or not any(map((folder / location).resolve().is_relative_to, allowed)):
        raise InputError(
            f"{path} names weights in {location[:200]!r}, outside its folder. No file is read from there."
        )
    if not (folder / location).is_file():
        raise InputError(f"The weights of {path} are in {location[:200]!r}, which is not beside it.")
    return folder / location


def _read_weights(path: str, tensor: Any, room: int) -> bytes:
    file = _weights_file(path, tensor)
    place = {entry.key: entry.value for entry in tensor.external_data}
    try:
        offset = int(place.get("offset") or 0)
        available = file.stat().st_size - offset
        length = int(place.get("length") or available)
        if not 0 <= length <= available:
            raise InputError(f"{file} is cut short: it lacks weights that {path} needs. Copy it again.")
        if length > room:
            raise InputError(f"{path} has over 2 GiB of weights, which is more than raysearch can read.")
        with file.open("rb") as stream:
            stream.seek(offset)
            return stream.read(length)
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the weights of {path} in {file} ({first_line(error)}).") from None
