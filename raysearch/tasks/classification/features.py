"""What a frozen backbone makes of each batch of images. It is computed once, and kept in the cache."""

import hashlib

import numpy as np
import torch
from torch import Tensor, nn

from raysearch.data.cache import key_of
from raysearch.data.feature_cache import FeatureCache
from raysearch.models import Classifier
from raysearch.models.classifier import Shape
from raysearch.models.reference import tensors_digest
from raysearch.tasks.classification.head import head_names, head_of, sample_images


class SharedBackbone(nn.Module):
    """A classifier in eval mode, split before its last layer. It gives no gradients.

    Models that differ only in that layer find each other's features, in any process on the machine.
    """

    def __init__(self, model: Classifier, shape: Shape, classes: int) -> None:
        super().__init__()
        self.model, self.training = model.eval(), False
        self.head = head_of(model, shape, classes)
        self._cache = FeatureCache()
        of_head = head_names(model, self.head)
        weights = {name: tensor for name, tensor in model.state_dict().items() if name not in of_head}
        features, _ = self.head.run(model, sample_images(shape, self.head.device))
        # The features of these two images also tell apart the code, the device and its threads.
        self._key = tensors_digest(weights | {"": features})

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
        features, _ = self.head.run(self.model, images)
        self._cache.keep(key, features.cpu().numpy())
        return features
