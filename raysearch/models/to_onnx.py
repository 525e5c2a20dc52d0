"""A traced model as ONNX, checked against torch under onnxruntime."""

import logging
import os
import warnings
from typing import Any

import torch
from torch import nn

from raysearch.errors import InputError
from raysearch.models.classifier import Shape, first_line

INPUT, OUTPUT = "images", "logits"
TOLERANCE = 1e-2
"""The largest difference from torch's logits, as a share of the largest of those. Rounding gives far less."""


def onnx_bytes(program: torch.export.ExportedProgram, module: nn.Module, shape: Shape) -> bytes:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
        import onnxscript  # noqa: F401 (torch's exporter needs it)
    except ImportError as error:
        raise InputError(
            f"ONNX needs {error.name}. In raysearch's folder, run: pip install '.[onnx]'"
        ) from None

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    images = torch.rand(3, *shape, generator=torch.Generator().manual_seed(0))
    try:
        with warnings.catch_warnings(action="ignore"):
            names = {"input_names": [INPUT], "output_names": [OUTPUT], "dynamic_shapes": ({0: "batch"},)}
            converted = torch.onnx.export(program, verbose=False, **names)  # type: ignore[arg-type]
        assert converted
        _drop_notes(model := converted.model_proto)
        content: bytes = model.SerializeToString()
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        logits = torch.from_numpy(session.run([OUTPUT], {INPUT: images.numpy()})[0])
    except Exception as error:
        raise InputError(f"This model cannot be written as ONNX ({first_line(error)}). Try .pt2.") from error
    expected = module(images)
    if not (logits - expected).abs().max() <= TOLERANCE * expected.abs().max():
        raise InputError("Under onnxruntime this model gives other logits than in torch. Export it to .pt2.")
    return content


def _drop_notes(message: Any) -> None:
    """The exporter's notes hold stack traces, and so this machine's paths, at any depth."""
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                _drop_notes(part)
