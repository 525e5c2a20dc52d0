"""An ONNX classifier as a torch module, run by onnxruntime on the CPU. It has no gradient."""

import numpy as np
import torch
from torch import Tensor, nn

from raysearch.errors import InputError, first_line
from raysearch.store.model_files import onnx_extra

TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}


class OnnxModel(nn.Module):
    """Takes N×C×H×W at any N, also if the file fixes its batch size. Its first output is the logits."""

    def __init__(self, content: bytes, name: str) -> None:
        super().__init__()
        with onnx_extra():
            import onnx
            import onnxruntime
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        try:
            weights = onnx.load_model_from_string(content).graph.initializer
            if any(map(onnx.external_data_helper.uses_external_data, weights)):
                raise ValueError("its weights are in another file; export it with external_data=False")
            self.session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        except Exception as error:
            raise InputError(f"{name} cannot be loaded as ONNX ({first_line(error)})") from error
        inputs = self.session.get_inputs()
        sizes = [own if isinstance(own, int) and own > 0 else None for each in inputs for own in each.shape]
        if len(inputs) != 1 or len(sizes) != 4 or sizes[1] not in (None, 1, 3) or inputs[0].type not in TYPES:
            found = ", ".join(f"{each.type} {each.shape}" for each in inputs)
            raise InputError(f"{name} should take one input of float N×C×H×W images, and takes {found}.")
        self.input, self.batch = inputs[0], sizes[0]
        self.size = (sizes[2], sizes[3]) if sizes[2] and sizes[3] else None
        """The height and width, if the file fixes them."""

    def forward(self, images: Tensor) -> Tensor:
        pixels = images.detach().cpu().contiguous().numpy().astype(TYPES[self.input.type], copy=False)
        batch = self.batch or len(pixels)
        padded = np.pad(pixels, [(0, -len(pixels) % batch), (0, 0), (0, 0), (0, 0)])
        parts = np.split(padded, len(padded) // batch)
        outputs = np.concatenate([self.session.run(None, {self.input.name: part})[0] for part in parts])
        scores = torch.from_numpy(outputs[: len(pixels)]).float()
        # A graph that ends in a softmax would get another, which spoils its confidence.
        if scores.min() >= 0 and (scores.sum(-1) - 1).abs().max() < 1e-3:
            scores = scores.clamp(min=1e-30).log()
        return scores.to(images.device)
