"""The ONNX export that a model is timed as. Exporting takes seconds, so its graph is cached."""

import math
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from torch import nn

from raysearch.data import cache
from raysearch.models.classifier import Shape
from raysearch.models.export import for_export, onnx_bytes
from raysearch.models.silence import silenced
from raysearch.store.model_files import parse_onnx

LIBRARIES = ("torch", "torchvision", "timm", "transformers", "onnxscript")
"""Another version of any of these may give another graph."""
FEWEST_WEIGHTS = 1024
"""A smaller tensor may hold scales or other settings, and is cached as it is."""
WEIGHT_DEVIATION = 0.02


def export_to_time(model: nn.Module, shape: Shape, identity: str) -> bytes:
    """The file that `export` would write, but for the values of its weights, which do not change its speed.

    `identity` tells the model from other networks with the same layers.

    Raises:
        InputError: The model cannot be exported.
    """
    sizes = tuple(tuple(tensor.shape) for tensor in model.parameters())
    versions = (cache.code_version(), *map(version, LIBRARIES))
    key = cache.key_of("onnx graph", identity, repr(model), sizes, shape, versions)
    graph = cache.recall(key)
    if graph is not None:
        return _with_random_weights(graph.tobytes())

    model = for_export(model)
    # The exporter merges equal tensors and drops biases of zero, and only an untrained network has those.
    for parameter in model.parameters():
        if parameter.is_floating_point():
            parameter.add_(torch.rand_like(parameter), alpha=1e-4)
    with silenced():  # torch prints pages about a model that it cannot trace, and here that is no fault.
        content = onnx_bytes(model, shape)
    cache.keep(key, np.frombuffer(_without_weights(content), np.uint8))
    return content


def _weights(model: Any) -> Iterator[Any]:
    for tensor in model.graph.initializer:
        if tensor.data_type == tensor.FLOAT and math.prod(tensor.dims) >= FEWEST_WEIGHTS:
            yield tensor


def _without_weights(content: bytes) -> bytes:
    model = parse_onnx(content)
    for tensor in _weights(model):
        tensor.ClearField("raw_data")
        tensor.ClearField("float_data")
    return bytes(model.SerializeToString())


def _with_random_weights(graph: bytes) -> bytes:
    model = parse_onnx(graph)
    random = np.random.default_rng(0)
    for tensor in _weights(model):
        weights = WEIGHT_DEVIATION * random.standard_normal(math.prod(tensor.dims), np.float32)
        tensor.raw_data = weights.tobytes()
    return bytes(model.SerializeToString())
