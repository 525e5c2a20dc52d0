"""Models as `.pt2` files, which torch runs without raysearch."""

import copy
import io
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from raysearch.errors import InputError
from raysearch.models.classifier import Shape, first_line
from raysearch.store.atomic import written_whole

DESCRIPTION = "raysearch.json"


def export_model(
    module: nn.Module,
    path: str | os.PathLike[str],
    *,
    shape: Shape,
    classes: Sequence[str],
    metadata: Mapping[str, Any],
) -> None:
    """Write `module`, in eval mode and on the CPU, for images of `shape` at any batch size.

    The extra file `raysearch.json` holds `classes`, `preprocessing` and the entries of `metadata`.
    """
    module = copy.deepcopy(module).cpu().eval().requires_grad_(False)
    module.to(memory_format=torch.contiguous_format)
    example = torch.full((2, *shape), 0.5)  # torch would take a batch of one for a fixed size.
    module(example)  # Whatever the model caches on first use is then a real tensor, not a traced one.
    try:
        program = torch.export.export(module, (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    except Exception as error:
        raise InputError(f"torch.export cannot trace this model ({first_line(error)})") from error

    preprocessing = {
        "shape": list(shape),
        "layout": "NCHW",
        "channels": "grey" if shape[0] == 1 else "RGB",
        "dtype": "float32",
        "range": [0, 1],
        "normalization": "inside the model",
    }
    description = {
        **metadata,
        "classes": list(classes),
        "preprocessing": preprocessing | metadata.get("preprocessing", {}),
    }
    archive = io.BytesIO()
    torch.export.save(program, archive, extra_files={DESCRIPTION: json.dumps(description, indent=2)})

    target = Path(path)
    try:
        with written_whole(target) as file:
            file.write(archive.getbuffer())
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}") from error


class ExportedModel(nn.Module):
    """A `.pt2` as an ordinary module: torch's own refuses `.eval()`, and `.to()` misses its graph."""

    def __init__(self, archive: bytes) -> None:
        super().__init__()
        self.program = torch.export.load(io.BytesIO(archive))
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
