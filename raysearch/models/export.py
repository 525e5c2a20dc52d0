"""Models as files that are used without raysearch: `.pt2`, ONNX, or a plain state dict."""

import contextlib
import copy
import io
import json
import logging
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from torch import Tensor, nn

from raysearch.errors import InputError, first_line
from raysearch.models.classifier import Normalize, Shape, WrappedNetwork
from raysearch.models.onnx_session import open_session, switch_telemetry_off
from raysearch.models.pt2 import program_bytes
from raysearch.store.atomic import write_together
from raysearch.store.description import (
    INSIDE,
    ComparisonSettings,
    PrivateFile,
    description_file,
    private_file,
)
from raysearch.store.model_files import parse_onnx
from raysearch.store.seals import checksum
from raysearch.store.splits import SeenImages

WHOLE_MODELS, STATE_DICTS = (".pt2", ".onnx"), (".safetensors", ".pth", ".pt")
INPUT, OUTPUT = "images", "logits"
ONNX_TOLERANCE = 1e-2
"""The largest difference from torch's logits, as a share of the largest of those. Rounding gives far less."""


def export_ending(path: str | os.PathLike[str]) -> str:
    if (ending := Path(path).suffix.lower()) not in (*WHOLE_MODELS, *STATE_DICTS):
        raise InputError(f"{os.fspath(path)} should end in .pt2, .onnx, .safetensors or .pth.")
    return ending


def check_targets(path: str | os.PathLike[str], *, force: bool) -> None:
    """Refuse a file that is in the way of the model, of its description or of its private file."""
    targets = [Path(path), Path(private_file(os.fspath(path)))]
    if targets[0].suffix.lower() != ".pt2":
        targets.append(Path(description_file(os.fspath(path))))
    for target in targets:
        if os.path.isdir(target):
            raise InputError(f"{target} is a folder. Choose another name.")
        if os.path.lexists(target) and not force:
            raise InputError(f"{target} exists. Choose another name, or replace it with --force.")


def export_model(
    module: nn.Module,
    path: str | os.PathLike[str],
    *,
    shape: Shape,
    classes: Sequence[str],
    metadata: Mapping[str, Any],
    seen: SeenImages | None = None,
    force: bool = False,
) -> None:
    """Write `module`, in eval mode and on the CPU, in the format that the path's ending names.

    A whole model takes images of `shape` at any batch size. The description holds `classes`, `preprocessing`
    and the entries of `metadata`. A `.pt2` and an ONNX file hold it as `raysearch.json`. Beside all but a
    `.pt2` it is also written to PATH.json. The `seen` images go to PATH.private.json, and nowhere else.
    """
    ending = Path(path).suffix.lower()
    module = for_export(module)
    if ending in STATE_DICTS:
        network, normalisation = _bare_network(module)
        normalisation["normalization"] = "before the model"
        description = describe(shape, classes, metadata, normalisation)
        content = _state_dict_bytes(network, ending)
    elif ending == ".pt2":
        description = describe(shape, classes, metadata)
        content = program_bytes(trace(module, shape), {INSIDE: json.dumps(description, indent=2)})
    else:
        description = describe(shape, classes, metadata)
        content = with_description(onnx_bytes(module, shape), description)
    check_targets(path, force=force)
    write_export(os.fspath(path), content, description, seen)


def describe(
    shape: Shape,
    classes: Sequence[str],
    metadata: Mapping[str, Any],
    normalisation: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """An export's description. Only a state dict has a `normalisation`, since a whole model does its own."""
    channels = shape[0]
    preprocessing = {
        "shape": list(shape),
        "layout": "NCHW",
        "channels": "grey" if channels == 1 else "RGB",
        "dtype": "float32",
        "range": [0, 1],
        "normalization": "inside the model",
        "mean": [0.0] * channels,
        "std": [1.0] * channels,
    }
    preprocessing |= normalisation or {}
    preprocessing |= metadata.get("preprocessing", {})
    return {"classes": list(classes), **metadata, "preprocessing": preprocessing}


def write_export(
    path: str,
    content: bytes,
    description: Mapping[str, Any],
    seen: SeenImages | None,
    comparison: ComparisonSettings | None = None,
) -> None:
    """Write the model, its description and its private file: all of them, or none."""
    sha256 = checksum(content)
    private = Path(private_file(path))
    files = {Path(path): content}
    if not path.lower().endswith(".pt2"):
        files[Path(description_file(path))] = json.dumps({"sha256": sha256, **description}, indent=2).encode()
    if seen:
        files[private] = (
            PrivateFile(sha256=sha256, images=seen, comparison=comparison).model_dump_json().encode()
        )
    try:
        write_together(files)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    with contextlib.suppress(OSError):  # Some file systems have no permissions.
        if seen:
            private.chmod(0o600)
        else:
            private.unlink(missing_ok=True)


def for_export(module: nn.Module) -> nn.Module:
    """A copy on the CPU, in eval mode and in the usual layout."""
    module = copy.deepcopy(module).cpu().eval().requires_grad_(False)
    module.to(memory_format=torch.contiguous_format)
    return module


def trace(module: nn.Module, shape: Shape) -> torch.export.ExportedProgram:
    example = torch.full((2, *shape), 0.5)  # torch would take a batch of one for a fixed size.
    try:
        module(example)  # Whatever the model caches on first use is then a real tensor, not a traced one.
        return torch.export.export(module, (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    except Exception as error:
        raise InputError(f"torch.export cannot trace this model ({first_line(error)})") from error


def _bare_network(module: nn.Module) -> tuple[nn.Module, dict[str, Any]]:
    """The network as its author defined it, and the normalisation that must then come before it."""
    if not isinstance(module, WrappedNetwork):
        return module, {}
    network, normalize = module.unwrapped()
    buffers = normalize.state_dict().items()
    # Through text, so that 0.485 is not written as its float32 value, 0.48500001430511475.
    steps: dict[str, Any] = {
        name: [float(str(value)) for value in values.flatten().numpy()] for name, values in buffers
    }
    if isinstance(normalize, Normalize) and normalize.bgr:
        steps["channels"] = "BGR"
        steps["to_channels"] = "`mean` and `std` are for red, green and blue; reverse the channels after them"
    return network, steps


def _state_dict_bytes(network: nn.Module, ending: str) -> bytes:
    if ending == ".safetensors":  # It takes no tensors that share memory.
        tensors = {key: tensor.clone().contiguous() for key, tensor in network.state_dict().items()}
        return safetensors.torch.save(tensors)
    file = io.BytesIO()
    torch.save(network.state_dict(), file)
    return file.getvalue()


class ExportedModel(nn.Module):
    """A `.pt2` as an ordinary module: torch's own refuses `.eval()`, and `.to()` misses its graph."""

    def __init__(self, program: torch.export.ExportedProgram) -> None:
        super().__init__()
        self.program = program
        self._place(torch.device("cpu"))

    def forward(self, images: Tensor) -> Tensor:
        if images.device != self.placed_on:
            self._place(images.device)
        logits: Tensor = self.traced(images.contiguous())
        return logits

    def train(self, mode: bool = True) -> Self:
        """The graph stays in the mode it was exported in."""
        self.training = mode
        return self

    def _place(self, device: torch.device) -> None:
        from torch.export.passes import move_to_device_pass

        with torch.inference_mode(False):  # Attacks cannot differentiate through inference tensors.
            self.traced = move_to_device_pass(self.program, device).module().requires_grad_(False)
        self.placed_on = device


def onnx_bytes(module: nn.Module, shape: Shape) -> bytes:
    """An ONNX file of a module as `for_export` gives it, checked against torch. It has no description."""
    program = trace(module, shape)
    images = torch.rand(3, *shape, generator=torch.Generator().manual_seed(0))
    switch_telemetry_off()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            converted = torch.onnx.export(
                program,
                input_names=[INPUT],
                output_names=[OUTPUT],
                dynamic_shapes=({0: "batch"},),
                verbose=False,
            )
        assert converted
        model = converted.model_proto
        _drop_notes(model)
        content: bytes = model.SerializeToString()
        session = open_session(content, torch.get_num_threads())
        logits = torch.from_numpy(session.run([OUTPUT], {INPUT: images.numpy()})[0])
    except Exception as error:
        raise InputError(f"This model cannot be written as ONNX ({first_line(error)}). Try .pt2.") from error
    expected = module(images)
    if not (logits - expected).abs().max() <= ONNX_TOLERANCE * expected.abs().max():
        raise InputError("Under onnxruntime this model gives other logits than in torch. Export it to .pt2.")
    return content


def with_description(content: bytes, description: Mapping[str, Any]) -> bytes:
    model = parse_onnx(content)
    model.metadata_props.add(key=INSIDE, value=json.dumps(description))
    return bytes(model.SerializeToString())


def _drop_notes(message: Any) -> None:
    """The exporter's notes hold stack traces, and so this machine's paths, at any depth."""
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type:
            parts = [value] if hasattr(value, "ListFields") else value
            for part in parts:
                _drop_notes(part)
