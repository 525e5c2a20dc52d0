"""What an ONNX file's graph and metadata say of its input and its output."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from raysearch.errors import InputError
from raysearch.store.interface import Interface, ModelInput, ModelOutput, PerChannel, Scores
from raysearch.store.model_files import external_tensors, parse_onnx

INPUT_TYPES = {1: np.float32, 2: np.uint8, 3: np.int8, 10: np.float16, 11: np.float64}
"""By their numbers in `onnx.TensorProto`."""
TYPE_RANGES = {np.uint8: (0.0, 255.0), np.int8: (-128.0, 127.0)}
NOMINAL_RANGES = {
    "nominalrange_0_255": (0.0, 255.0),
    "normalized_0_1": (0.0, 1.0),
    "normalized_1_1": (-1.0, 1.0),
    "nominalrange_16_235": (16.0, 235.0),
}
"""The values of `Image.NominalPixelRange`, from ONNX's MetadataProps.md."""
CLASS_KEYS = ("names", "class_names", "classes", "labels", "id2label")
SIZE_KEYS = ("imgsz", "input_size", "image_size")
KEEP_MEANING = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
QUANTISING = ("QuantizeLinear", "DequantizeLinear")
TO_PROBABILITIES = ("Softmax", "Sigmoid", "QLinearSoftmax", "QLinearSigmoid")
TO_LOGITS = ("Gemm", "MatMul", "Conv", "LogSoftmax")


@dataclass(frozen=True)
class GraphInput:
    name: str
    dtype: Any
    layout: Literal["NCHW", "NHWC"]
    batch: int | None
    """This and the next two are None unless the file fixes them."""
    channels: int | None
    size: tuple[int, int] | None


@dataclass(frozen=True)
class GraphOutput:
    name: str
    scores: Scores | None
    scale: float = 1.0
    """With `zero_point`: a quantised output stands for (output − zero_point) × scale."""
    zero_point: float = 0.0


class OnnxGraph:
    """A parsed file. Nothing in it is run."""

    def __init__(self, content: bytes, name: str) -> None:
        model = parse_onnx(content)
        if model is None or not model.graph.output:
            raise InputError(f"{name} cannot be loaded as ONNX. If it is cut short, copy it again.")
        self._model = model
        self._metadata = {entry.key.lower(): entry.value for entry in model.metadata_props}
        self._constants = {tensor.name: tensor for tensor in model.graph.initializer}
        self.input = self._read_input(name)

    @property
    def has_external_weights(self) -> bool:
        return any(True for _ in external_tensors(self._model))

    def interface(self) -> Interface:
        metadata = self._metadata
        pixel_format = metadata.get("image.bitmappixelformat", "").lower()
        value_range = NOMINAL_RANGES.get(metadata.get("image.nominalpixelrange", "").lower())
        is_ultralytics = metadata.get("task") == "classify" and "imgsz" in metadata
        if is_ultralytics:  # Its classifiers take the largest centre square, from 0 to 1.
            value_range = (0.0, 1.0)
        mean, std = self._mean_and_std()
        taken = ModelInput(
            size=self.input.size or self._size_in_metadata(),
            channels=self.input.channels,
            fit="crop" if is_ultralytics else None,
            bgr=pixel_format.startswith("bgr") if pixel_format else None,
            layout=self.input.layout,
            value_range=value_range or TYPE_RANGES.get(self.input.dtype),
            mean=mean,
            std=std,
        )
        output = ModelOutput(self.output().scores, self._classes())
        has_metadata = bool(pixel_format or value_range or mean or output.classes)
        return Interface(taken, output, ("its graph", "its metadata") if has_metadata else ("its graph",))

    def output(self) -> GraphOutput:
        """The first output that can hold scores. Some tools put the class's number before it."""
        outputs = self._model.graph.output
        scored = (found for found in outputs if found.type.tensor_type.elem_type in INPUT_TYPES)
        name = next(scored, outputs[0]).name
        makers = {made: node for node in self._model.graph.node for made in node.output}

        def maker_of(value: str, passed_over: tuple[str, ...]) -> Any:
            node = makers.pop(value, None)  # So a graph that runs in a circle ends the search too.
            if node is not None and node.op_type in passed_over and node.input:
                return maker_of(node.input[0], passed_over)
            return node

        last = maker_of(name, KEEP_MEANING)
        scale, zero_point = self._quantisation(last)
        if last is not None and last.op_type in QUANTISING and last.input:
            last = maker_of(last.input[0], (*KEEP_MEANING, *QUANTISING))
        scores: Scores | None = None
        if last is not None and last.op_type in TO_PROBABILITIES:
            scores = "probabilities"
        elif last is not None and (last.op_type in TO_LOGITS or self._adds_bias(last)):
            scores = "logits"
        return GraphOutput(name, scores, scale, zero_point)

    def _adds_bias(self, node: Any) -> bool:
        return node.op_type == "Add" and any(name in self._constants for name in node.input)

    def _quantisation(self, node: Any) -> tuple[float, float]:
        """The scale and the zero point of a node's output."""
        from onnx import numpy_helper

        if node is None or not node.op_type.startswith(("QuantizeLinear", "QLinear")):
            return 1.0, 0.0
        first = {"QuantizeLinear": 1, "QLinearSoftmax": 3, "QLinearSigmoid": 3}.get(node.op_type, 6)
        tensors = [self._constants[name] for name in node.input[first : first + 2] if name in self._constants]
        inside = [tensor for tensor in tensors if tensor.data_location != tensor.EXTERNAL]
        values = [float(numpy_helper.to_array(tensor).flat[0]) for tensor in inside]
        scale = values[0] if values else 1.0
        zero_point = values[1] if len(values) > 1 else 0.0
        return scale, zero_point

    def _read_input(self, name: str) -> GraphInput:
        inputs = [found for found in self._model.graph.input if found.name not in self._constants]
        types = [found.type.tensor_type for found in inputs]
        shapes = [[max(side.dim_value, 0) or None for side in kind.shape.dim] for kind in types]
        if len(inputs) == 1 and len(shapes[0]) == 4 and types[0].elem_type in INPUT_TYPES:
            batch, first, second, third = shapes[0]
            is_channels_last = third in (1, 3) and first not in (1, 3)
            if is_channels_last:
                height, width, channels = first, second, third
            else:
                channels, height, width = first, second, third
            if channels in (None, 1, 3):
                return GraphInput(
                    name=inputs[0].name,
                    dtype=INPUT_TYPES[types[0].elem_type],
                    layout="NHWC" if is_channels_last else "NCHW",
                    batch=batch,
                    channels=channels,
                    size=(height, width) if height and width else None,
                )
        found = " and ".join("×".join(str(side or "?") for side in shape) for shape in shapes)
        raise InputError(
            f"{name} should take one input of N×C×H×W or N×H×W×C images, as floats or bytes with 1 or 3 "
            f"channels. It takes {found or 'no such input'}."
        )

    def _value(self, *keys: str) -> Any:
        """The first of these entries, which tools write as JSON or as Python prints it."""
        for key in keys:
            if text := self._metadata.get(key):
                with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
                    return ast.literal_eval(text)
                return text
        return None

    def _classes(self) -> tuple[str, ...]:
        names = self._value(*CLASS_KEYS)
        if isinstance(names, str):
            text = names.strip()
            separator = "\n" if "\n" in text else ","
            names = [name.strip() for name in text.split(separator)]
        if isinstance(names, Mapping):
            by_number = {str(number): name for number, name in names.items()}
            names = [by_number.get(str(number)) for number in range(len(names))]
        if not isinstance(names, list | tuple) or len(names) < 2 or None in names:
            return ()
        return tuple(map(str, names))

    def _size_in_metadata(self) -> tuple[int, int] | None:
        size = self._value(*SIZE_KEYS)
        sides = list(size[-2:]) if isinstance(size, list | tuple) else [size, size]
        if len(sides) == 2 and all(isinstance(side, int) and 8 <= side <= 2048 for side in sides):
            return sides[0], sides[1]
        return None

    def _mean_and_std(self) -> tuple[PerChannel, PerChannel] | tuple[None, None]:
        """For pixels from 0 to 1. Numbers above 1 are grey levels."""
        if self.input.dtype in TYPE_RANGES:  # Bytes cannot hold standardised pixels, so the graph does that.
            return None, None
        with suppress(TypeError, ValueError):
            mean = np.array(self._value("mean", "image_mean"), float).ravel()
            std = np.array(self._value("std", "image_std"), float).ravel()
            if {len(mean), len(std)} <= {1, 3} and np.isfinite(mean).all() and (std > 0).all():
                white = 255 if max(mean.max(), std.max()) > 1 else 1
                return tuple((mean / white).tolist()), tuple((std / white).tolist())
        return None, None
