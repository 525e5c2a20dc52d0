"""Images for the report: training images as a model saw them, and test images that it gets wrong."""

import base64
import io
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from raysearch.data import Dataset
from raysearch.evaluation.scoring import Batches, pixels
from raysearch.spec import Configuration
from raysearch.training.tasks import task_named
from raysearch.training.trainer import make_augmenter

SAMPLES = 8
THUMBNAIL_SIDE = 128


def sample_strip(configuration: Configuration, data: Dataset) -> str:
    """A PNG in base64. Flip and crop are left out, so that the strips of different picks line up."""
    still = configuration.train.model_copy(update={"flip": False, "crop": False})
    augmenter = make_augmenter(configuration.model_copy(update={"train": still}), data)
    augmenter.reseed(0)
    images, labels = next(data.train.batches(SAMPLES, "cpu", stop=min(SAMPLES, len(data.train))))
    views, _ = augmenter.labelled(images, labels, torch.Generator().manual_seed(0))
    shown = views[-1].mul(255).round().byte()
    return as_png(torch.cat(list(task_named(data.task).with_labels_drawn(shown, labels)), dim=2))


def as_png(image: Tensor) -> str:
    """From uint8 C×H×W to base64."""
    return _png(_picture(image))


@torch.no_grad()
def worst_images(model: nn.Module, batches: Batches, count: int) -> list[dict[str, Any]]:
    """The misclassified images of the highest cross-entropy, the worst first."""
    worst: list[dict[str, Any]] = []
    seen = 0
    for images, labels in batches:
        logits = model(pixels(images)).float()
        losses = functional.cross_entropy(logits, labels, reduction="none")
        probabilities, answers = logits.softmax(1).max(1)
        for at in ((answers != labels) & losses.isfinite()).nonzero().flatten().tolist():
            found = {"image": seen + at, "label": int(labels[at]), "predicted": int(answers[at])}
            figures = {"probability": float(probabilities[at]), "loss": float(losses[at])}
            worst.append(found | figures | {"png": images[at].clone()})
        worst = sorted(worst, key=lambda found: -found["loss"])[:count]
        seen += len(labels)
    for each in worst:
        picture = _picture(each["png"])
        picture.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        each["png"] = _png(picture)
    return worst


def _picture(image: Tensor) -> Image.Image:
    """From uint8 C×H×W."""
    return Image.fromarray(image.expand(3, -1, -1).permute(1, 2, 0).contiguous().cpu().numpy())


def _png(picture: Image.Image) -> str:
    picture.save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()
