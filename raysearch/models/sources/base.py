"""What a source of models provides. Building, auditing and exporting know a source only through this."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from PIL import Image
from torch import Tensor, nn

from raysearch.models.classifier import Classifier, Shape
from raysearch.spec.recipe import Model
from raysearch.store.interface import Interface


@dataclass(frozen=True)
class Request:
    """Which network to build."""

    shape: Shape
    """Of the images that it will get."""
    classes: int | None
    """The size of its head. None keeps the published head, which must then be trained."""
    pretrained: bool = False
    """Whether to load its published weights."""
    saved: Collection[str] = ()
    """The weights that will be loaded into it, or their keys."""
    content: bytes | None = None
    """Of `model.file`."""


class ModelSource(ABC):
    """A library, a kind of file, or the user's own code."""

    frames_own_weights = False
    """Whether the size and the crop that it tells also hold for a user's `weights`."""
    frames_a_search = False
    """Whether a search that starts from one of its models takes that model's crop at any size."""
    has_preprocessing = False
    """Whether its models come with code that prepares an image, which raysearch's is checked against."""

    def interface(self, model: Model, saved: Collection[str] = (), content: bytes | None = None) -> Interface:
        """What the source tells of the model's input and output. The arguments are as in a `Request`."""
        return Interface()

    def interface_of_module(self, module: nn.Module) -> Interface | None:
        """The same for a network in memory. None unless it is this source's."""
        return None

    @abstractmethod
    def build(self, model: Model, request: Request) -> nn.Module:
        """The bare network, which takes pixels as its `interface` says."""

    def check_name(self, model: Model) -> None:
        """Refuse a model that the source does not have. It downloads nothing."""
        return None

    def download(self, model: Model, *, with_weights: bool) -> list[Path]:
        """Fetch what building it would, and return those files in the caches of `models.downloads`."""
        return []

    def patch_size(self, model: Model, saved: Collection[str]) -> int:
        """The images' sides are rounded up to a multiple of this, unless `input_size` is a number."""
        named = re.search(r"(?:patch|vit_[blh]_)(\d+)", str(model))
        return int(named[1]) if named and model.input_size == "auto" else 1

    def add_buffers(self, classifier: Classifier, model: Model, saved: Collection[str]) -> None:
        """Register what a trial must save beside its weights to be built again."""
        return None

    def preprocess(self, model: Model, image: Image.Image) -> Tensor:
        """C×H×W, from the code of a source that `has_preprocessing`."""
        raise NotImplementedError
