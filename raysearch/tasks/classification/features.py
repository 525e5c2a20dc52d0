"""What a frozen backbone makes of each batch of images. It is computed once, and kept in the cache."""

import torch
from torch import Tensor, nn

from raysearch.data.batch_cache import BatchCache
from raysearch.data.batch_keys import batch_key
from raysearch.data.cache import key_of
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
        self.model = model.eval()
        self.training = False
        self.head = head_of(model, shape, classes)
        self._cache = BatchCache("features")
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
        """N×D: what the last layer receives for these float images. It is cached if they have a key."""

        def compute() -> Tensor:
            features, _ = self.head.run(self.model, images.contiguous(memory_format=torch.channels_last))
            return features

        images_key = batch_key(images)
        key = key_of(self._key, images_key) if images_key else None
        return self._cache.remembered(key, images.device, compute)
