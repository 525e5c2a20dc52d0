"""What a frozen backbone makes of each batch of images. It is computed once, and kept in the cache."""

import hashlib

import numpy as np
import torch
from torch import Tensor, nn

from raysearch.data.cache import key_of
from raysearch.data.feature_cache import FeatureCache
from raysearch.errors import InputError
from raysearch.models import Classifier
from raysearch.models.classifier import Shape
from raysearch.models.reference import tensors_digest
from raysearch.tasks.classification.initialize import find_head


class SharedBackbone(nn.Module):
    """A classifier in eval mode, split before its last layer. It gives no gradients.

    Models that differ only in that layer find each other's features, in any process on the machine.
    """

    def __init__(self, model: Classifier, shape: Shape, classes: int) -> None:
        super().__init__()
        self.model, self.head, self.training = model.eval(), find_head(model, classes), False
        self._cache = FeatureCache()
        of_head = {id(parameter) for parameter in self.head.parameters()}
        weights = {
            name: own for name, own in model.state_dict(keep_vars=True).items() if id(own) not in of_head
        }
        images = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0)).to(self.head.weight.device)
        features, logits = self._run(images.contiguous(memory_format=torch.channels_last))
        self._check_head_is_last(features, logits)
        # The features of these two images also tell apart the code, the device and its threads.
        self._key = tensors_digest({name: own.detach() for name, own in weights.items()} | {"": features})

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(images))
        return logits

    def features(self, images: Tensor) -> Tensor:
        """N×D: what the last layer receives for these float images."""
        images = images.contiguous(memory_format=torch.channels_last)
        pixels = np.ascontiguousarray(images.permute(0, 2, 3, 1).cpu().numpy())
        key = key_of(self._key, hashlib.sha256(pixels.data).hexdigest())
        if (known := self._cache.recall(key)) is not None:
            return torch.from_numpy(known).to(images.device)
        features, _ = self._run(images)
        self._cache.keep(key, features.cpu().numpy())
        return features

    @torch.no_grad()
    def _run(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The features and the logits."""
        received = [images.new_zeros(0)]
        with self.head.register_forward_pre_hook(lambda _, inputs: received.append(inputs[0])):
            logits = self.model(images)
        return received[-1].reshape(len(images), -1).contiguous(), logits

    @torch.no_grad()
    def _check_head_is_last(self, features: Tensor, logits: Tensor) -> None:
        fits = features.shape[1] == self.head.in_features
        if not (
            fits and torch.allclose(self.head(features).log_softmax(1), logits.log_softmax(1), atol=1e-3)
        ):
            raise InputError(
                f"`train.freeze: backbone` needs a network whose logits come from one linear layer, and "
                f"those of {type(self.model.network).__name__} do not. Set `train.freeze: none` for it."
            )
