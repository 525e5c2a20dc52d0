"""ONNX classifiers, run by onnxruntime on the CPU. They have no gradient."""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor, nn

from raysearch.errors import InputError, first_line
from raysearch.models.onnx_session import open_session
from raysearch.models.sources.base import ModelSource, Request
from raysearch.models.sources.onnx_graph import OnnxGraph
from raysearch.spec.recipe import Model
from raysearch.store.interface import Interface


class OnnxFile(ModelSource):
    def interface(self, model: Model, saved: Collection[str] = (), content: bytes | None = None) -> Interface:
        return OnnxGraph(content or b"", f"reference {model}").interface()

    def build(self, model: Model, request: Request) -> nn.Module:
        return OnnxModel(request.content or b"", f"reference {model}")


class OnnxModel(nn.Module):
    """From float N×C×H×W at any N to float N×K, whatever batch, layout and types the file has."""

    def __init__(self, content: bytes, name: str) -> None:
        super().__init__()
        graph = OnnxGraph(content, name)
        self.input = graph.input
        self.output = graph.output()
        if graph.has_external_weights:  # onnxruntime would look for them from the working directory.
            raise InputError(f"The weights of {name} are in another file, which is not beside it.")
        try:
            self.session = open_session(content, torch.get_num_threads())
        except Exception as error:
            raise InputError(f"{name} cannot be loaded as ONNX ({first_line(error)})") from error

    def forward(self, images: Tensor) -> Tensor:
        pixels = images.detach().cpu()
        if self.input.layout == "NHWC":
            pixels = pixels.permute(0, 2, 3, 1)
        if np.issubdtype(self.input.dtype, np.integer):
            limits = np.iinfo(self.input.dtype)
            pixels = pixels.round().clamp(limits.min, limits.max)
        array = pixels.contiguous().numpy().astype(self.input.dtype, copy=False)

        batch = self.input.batch or len(array)
        padded = np.pad(array, [(0, -len(array) % batch), (0, 0), (0, 0), (0, 0)])
        outputs = [
            self.session.run([self.output.name], {self.input.name: part})[0].reshape(batch, -1)
            for part in np.split(padded, len(padded) // batch)
        ]
        scores = torch.from_numpy(np.concatenate(outputs)[: len(array)]).float()
        return ((scores - self.output.zero_point) * self.output.scale).to(images.device)
