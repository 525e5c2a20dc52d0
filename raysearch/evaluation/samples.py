"""A strip of training images as a configuration's model saw them."""

import base64
import io

import torch
from PIL import Image

from raysearch.data import Dataset
from raysearch.spec import Configuration
from raysearch.training.trainer import make_augmenter

SAMPLES = 8


def sample_strip(configuration: Configuration, data: Dataset) -> str:
    """A PNG in base64. Flip and crop are left out, so that the strips of different picks line up."""
    still = configuration.train.model_copy(update={"flip": False, "crop": False})
    augmenter = make_augmenter(configuration.model_copy(update={"train": still}), data)
    augmenter.reseed(0)
    images, _ = next(data.train.batches(SAMPLES, "cpu", stop=min(SAMPLES, len(data.train))))
    views = augmenter(images, torch.Generator().manual_seed(0))
    strip = torch.cat(list(views[-1]), dim=2).mul(255).round().byte().expand(3, -1, -1)
    file = io.BytesIO()
    Image.fromarray(strip.permute(1, 2, 0).contiguous().numpy()).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()
