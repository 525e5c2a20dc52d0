import pytest
import torch

from raysearch.augment import cutmix, mixup


def flat(count, height, width):
    """Image i is all i / count, and is the only one of its class."""
    return (torch.arange(count) / count).view(-1, 1, 1, 1).expand(-1, 1, height, width), torch.eye(count)


@pytest.mark.parametrize("function", [mixup, cutmix])
def test_a_label_is_each_images_share_of_the_pixels(function, seeded):
    images, classes = flat(50, 8, 11)
    mixed, labels = function(images, generator=seeded(), labels=classes)
    torch.testing.assert_close(mixed.mean((1, 2, 3)), labels @ images[:, 0, 0, 0])
    torch.testing.assert_close(labels.sum(1), torch.ones(50))
    assert (labels > 0).sum(1).max() == 2 and torch.equal(mixed, function(images, generator=seeded()))


@pytest.mark.parametrize(("width", "alpha"), [(64, 1), (65, 0.2)])
def test_mixups_share_follows_the_beta_distribution_for_the_size(seeded, width, alpha):
    images, classes = flat(1500, 1, width)
    share = 1 - mixup(images, 0.5, generator=seeded(), labels=classes)[1].diagonal()
    assert share.mean() == pytest.approx(0.25, abs=0.015) and share.max() <= 0.5
    assert share.var() == pytest.approx(0.5**2 / (4 * (2 * alpha + 1)), rel=0.08)


@pytest.mark.parametrize(("width", "probability"), [(64, 0.5), (65, 1)])
def test_cutmix_fills_a_box_that_is_cut_at_the_border(seeded, width, probability):
    images, _ = flat(1500, 32, width)
    box = cutmix(images, generator=seeded()) != images
    assert torch.equal(box, box.any(2, keepdim=True) & box.any(3, keepdim=True))
    # A side s about a uniform centre keeps s − s²/4 on average, and s² is uniform: 1/2 − 1/5 + 1/48.
    assert box.float().mean() == pytest.approx(probability * (1 / 2 - 1 / 5 + 1 / 48), abs=0.015)
