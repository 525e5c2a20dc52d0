"""Ways to turn a float ONNX export into one with 8-bit weights. None of them is best for every network."""

import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from raysearch.models.export import INPUT
from raysearch.models.onnx_session import open_session, switch_telemetry_off
from raysearch.models.silence import silenced

Images = NDArray[np.float32]
"""N×C×H×W, from 0 to 1."""
SPARED_SHARE = 0.05
"""Of the weights. The smallest layers save little room, and suffer most from rounding."""
LARGEST_INT8 = 127
CALIBRATION_BATCH = 8
AROUND_CONVOLUTIONS = ("Add", "Relu", "Clip", "MaxPool")
"""Left in float, each of these would cost a conversion there and back."""


class Layer(NamedTuple):
    """A node of the graph that multiplies by constant weights."""

    node: onnx.NodeProto
    weights: onnx.TensorProto

    @property
    def size(self) -> int:
        return math.prod(self.weights.dims)

    @property
    def output_axis(self) -> int:
        """The axis of the weights that counts the layer's output channels."""
        is_transposed = any(attribute.name == "transB" and attribute.i for attribute in self.node.attribute)
        if self.node.op_type == "Conv" or is_transposed:
            return 0
        return len(self.weights.dims) - 1


@dataclass(frozen=True)
class Method:
    """One way of quantising."""

    name: str
    operators: tuple[str, ...]
    """The kinds of layer that it quantises."""
    quantise: Callable[[onnx.ModelProto, Images], onnx.ModelProto]

    def suits(self, content: bytes) -> bool:
        """Whether its kinds of layer hold most of this file's weights."""
        model = onnx.load_model_from_string(content)
        covered = sum(layer.size for layer in _layers(model) if layer.node.op_type in self.operators)
        weights = (tensor for tensor in model.graph.initializer if tensor.data_type == tensor.FLOAT)
        return 2 * covered > sum(math.prod(tensor.dims) for tensor in weights)

    def apply(self, content: bytes, calibration: Images) -> bytes:
        """The quantised file, which has the same input and output, and no metadata."""
        model = self.quantise(onnx.load_model_from_string(content), calibration)
        model.ClearField("metadata_props")
        quantised: bytes = model.SerializeToString()
        open_session(quantised, threads=1).run(None, {INPUT: calibration[:1]})  # Fail now if it cannot run.
        return quantised


def _layers(model: onnx.ModelProto) -> list[Layer]:
    constants = {
        tensor.name: tensor for tensor in model.graph.initializer if tensor.data_type == tensor.FLOAT
    }
    return [
        Layer(node, constants[node.input[1]])
        for node in model.graph.node
        if node.op_type in ("Conv", "Gemm", "MatMul") and node.input[1] in constants
    ]


def _large_layers(model: onnx.ModelProto) -> list[Layer]:
    """All but the smallest, which together hold up to `SPARED_SHARE` of the weights."""
    layers = sorted(_layers(model), key=lambda layer: layer.size)
    totals = np.cumsum([layer.size for layer in layers])
    return [layer for layer, total in zip(layers, totals, strict=True) if total > SPARED_SHARE * totals[-1]]


def _weights_alone(model: onnx.ModelProto, calibration: Images) -> onnx.ModelProto:
    """Each output channel gets a scale. The model still computes in float32, so only the file shrinks.

    onnxruntime works out a Cast and a Mul once, as it loads the file, and a DequantizeLinear at every call.
    """
    restoring = []
    for layer in {layer.weights.name: layer for layer in _large_layers(model)}.values():
        name = layer.weights.name
        weights = numpy_helper.to_array(layer.weights)
        other_axes = tuple(axis for axis in range(weights.ndim) if axis != layer.output_axis)
        scales = np.abs(weights).max(other_axes, keepdims=True) / LARGEST_INT8
        scales = np.maximum(scales, np.finfo(np.float32).tiny)
        rounded = np.round(weights / scales).astype(np.int8)
        layer.weights.CopyFrom(numpy_helper.from_array(rounded, f"{name}.int8"))
        model.graph.initializer.append(numpy_helper.from_array(scales, f"{name}.scales"))
        restoring += [
            helper.make_node("Cast", [f"{name}.int8"], [f"{name}.float"], to=onnx.TensorProto.FLOAT),
            helper.make_node("Mul", [f"{name}.float", f"{name}.scales"], [name]),
        ]
    for position, node in enumerate(restoring):
        model.graph.node.insert(position, node)
    return model


def _dynamic(model: onnx.ModelProto, calibration: Images) -> onnx.ModelProto:
    """Matrix products in integers. Each call measures the range of their inputs."""
    spared = _spared_nodes(model)
    spared += [f"{name}_MatMul" for name in spared]  # onnxruntime first turns each Gemm into one so named.
    with _quantiser(model) as (quantization, source, target):
        quantization.quantize_dynamic(
            source,
            target,
            op_types_to_quantize=["MatMul"],
            nodes_to_exclude=spared,
            per_channel=True,
            weight_type=quantization.QuantType.QUInt8,
        )
        return onnx.load_model(target)


def _static(model: onnx.ModelProto, calibration: Images) -> onnx.ModelProto:
    """Convolutions in integers. An activation's range is the mean of its ranges in the calibration batches.

    The extremes over all the images would spend most of the 256 levels on a few outliers.
    """
    with _quantiser(model) as (quantization, source, target):
        quantization.quantize_static(
            source,
            target,
            _CalibrationReader(calibration),
            op_types_to_quantize=["Conv", *AROUND_CONVOLUTIONS],
            nodes_to_exclude=_spared_nodes(model),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QUInt8,
            extra_options={"CalibMovingAverage": True},
        )
        return onnx.load_model(target)


def _spared_nodes(model: onnx.ModelProto) -> list[str]:
    large = {layer.node.name for layer in _large_layers(model)}
    return [layer.node.name for layer in _layers(model) if layer.node.name not in large]


class _CalibrationReader:
    """What onnxruntime's quantiser reads its images from."""

    def __init__(self, images: Images) -> None:
        starts = range(0, len(images), CALIBRATION_BATCH)
        self._inputs = ({INPUT: images[start : start + CALIBRATION_BATCH]} for start in starts)

    def get_next(self) -> dict[str, Images] | None:
        return next(self._inputs, None)


@contextmanager
def _quantiser(model: onnx.ModelProto) -> Iterator[tuple[Any, Path, Path]]:
    """onnxruntime's quantiser, a file of the model for it to read, and a path for it to write.

    Ask it for unsigned weights. With signed ones, sums overflow on a processor without VNNI instructions,
    unless `reduce_range` gives up one of the eight bits.
    """
    switch_telemetry_off()
    from onnxruntime import quantization

    model.graph.ClearField("value_info")  # It transposes some weights, and would trip over their old shapes.
    with silenced(), tempfile.TemporaryDirectory(prefix="raysearch-int8") as folder:
        source = Path(folder, "float.onnx")
        onnx.save_model(model, source)
        yield quantization, source, Path(folder, "int8.onnx")


METHODS = (
    Method("weights alone", ("Conv", "Gemm", "MatMul"), _weights_alone),
    Method("dynamic", ("Gemm", "MatMul"), _dynamic),
    Method("static", ("Conv",), _static),
)
"""The first changes a model least."""
