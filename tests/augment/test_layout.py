import pytest
import torch

from raysearch.augment.augmenter import flip_and_crop
from raysearch.models.classifier import Normalize


@pytest.mark.parametrize("flip", [False, True])
def test_copying_planes_gives_what_the_gather_gives(flip):
    images = torch.randint(256, (9, 3, 5, 7), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    before = images.clone()
    one, other = torch.Generator().manual_seed(1), torch.Generator().manual_seed(1)
    (copied,) = flip_and_crop([images], one, flip=flip, crop=False)
    gathered, _ = flip_and_crop([images, images], other, flip=flip, crop=False)
    assert torch.equal(copied, gathered) and copied.stride() == gathered.stride()
    assert torch.equal(one.get_state(), other.get_state()) and torch.equal(images, before)


@pytest.mark.parametrize("channels", [1, 3])
def test_standardising_gives_the_same_values_and_gradients_in_either_layout(channels):
    normalize = Normalize([0.4, 0.5, 0.6][:channels], [0.2, 0.3, 0.7][:channels], bgr=True)
    plain = torch.rand(2, 3, 5, 7, generator=torch.Generator().manual_seed(0)).requires_grad_()
    results = [normalize(plain), normalize(plain.contiguous(memory_format=torch.channels_last))]
    assert torch.equal(*results)
    assert torch.equal(*(torch.autograd.grad(result.square().sum(), plain)[0] for result in results))
