import sys
from itertools import product

import pytest
import torch
from torch.nn import functional

from raysearch.augment import Augmenter, balance_uint8
from raysearch.errors import InputError
from raysearch.spec.augment import AugMix, Bass, Custom, Cutout, Gaussian, OneOf, PatchGaussian

FILL = Cutout(width=1000)


def augmenter(*steps, flip=False, crop=False, large=False):
    return Augmenter(steps, mean=(0.25,) * 3, flip=flip, crop=crop, large=large)


@pytest.fixture
def own(tmp_path, monkeypatch):
    (tmp_path / "own_steps.py").write_text(
        "def darken_left(images, generator, by):\n"
        "    images = images.clone()\n"
        "    images[..., 0] *= by\n"
        "    return images\n"
        "def shrink(images, generator): return images[..., 1:]\n"
        "def to_bytes(images, generator): return images.byte()\n"
        "def forget(images, generator): pass\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda name, **parameters: Custom(function=f"own_steps:{name}", parameters=parameters)
    sys.modules.pop("own_steps", None)


@pytest.mark.parametrize("large", [False, True])
def test_without_steps_it_only_converts(pixels, seeded, large):
    (view,) = augmenter(large=large)(pixels, seeded())
    assert torch.equal(view, pixels / 255) and view.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize(("size", "down", "across"), [((24, 16), 4, 2), ((8, 7), 1, 0)])
@pytest.mark.parametrize("flip", [False, True])
def test_every_flip_and_crop_occurs_and_no_other(pixels, seeded, size, down, across, flip):
    image = pixels[0, :1, : size[0], : size[1]]
    padded = functional.pad(image / 255, (across, across, down, down))
    expected = [
        source[:, top : top + size[0], left : left + size[1]]
        for source in ([padded, padded.flip(2)] if flip else [padded])
        for top, left in product(range(2 * down + 1), range(2 * across + 1))
    ]
    (view,) = augmenter(flip=flip, crop=True)(image.expand(1000, -1, -1, -1), seeded())
    assert torch.equal(view.unique(dim=0), torch.stack(expected).unique(dim=0))


def test_small_images_are_flipped_after_the_steps_and_large_ones_before(pixels, seeded, own):
    step = own("darken_left", by=0)
    (small,) = augmenter(step, flip=True)(pixels, seeded())
    assert (small[..., 0] == 0).any() and (small[..., -1] == 0).any()
    (large,) = augmenter(step, flip=True, crop=True, large=True)(pixels, seeded())
    assert (large[..., 0] == 0).all() and (large[..., 1:] > 0).all()
    assert 0 < (large[..., 1:] == pixels[..., 1:] / 255).all((1, 2, 3)).sum() < 16


def test_steps_run_in_order(pixels, seeded):
    assert (augmenter(Gaussian(sigma=1), FILL)(pixels, seeded())[0] == 0.25).all()
    assert augmenter(FILL, Gaussian(sigma=1))(pixels, seeded())[0].std() > 0.1


def test_a_balanced_copy_changes_nothing(pixels, seeded):
    augment = augmenter(Bass(tau=20), PatchGaussian(width=8, sigma=1), flip=True, crop=True)
    balanced = balance_uint8(pixels, augment.leading_tau)
    assert torch.equal(augment(pixels[3:12], seeded())[0], augment(pixels[3:12], seeded(), balanced[3:12])[0])
    assert torch.equal(augmenter(Bass(tau=20, gamma=1))(pixels, seeded())[0], balanced / 255)


def test_only_a_first_bass_on_small_images_leads():
    assert augmenter(Bass(tau=3)).leading_tau == 3
    assert augmenter(FILL, Bass()).leading_tau is None
    assert augmenter(Bass(), large=True).leading_tau is None


def test_one_of_picks_per_batch_and_repeats_after_reseeding(pixels, seeded):
    augment = augmenter(OneOf(choices=(FILL, Gaussian(sigma=0))))

    def filled(seed):
        augment.reseed(seed)
        return [int((augment(pixels, seeded())[0] == 0.25).all((1, 2, 3)).sum()) for _ in range(16)]

    assert set(filled(1)) == {0, 16}
    assert filled(1) == filled(1) != filled(2)


def test_the_jensen_shannon_loss_gets_a_clean_and_two_mixed_views(pixels, seeded):
    augment = augmenter(AugMix())
    clean, first, second = augment(pixels, seeded())
    assert augment.jsd_weight == 12 and torch.equal(clean, pixels / 255)
    assert not torch.equal(first, clean) and not torch.equal(first, second)
    plain = augmenter(AugMix(jsd_weight=0))
    assert plain.jsd_weight == 0 and len(plain(pixels, seeded())) == 1


def test_views_share_earlier_steps_and_the_crop(pixels, seeded, own):
    clean, first, second = augmenter(own("darken_left", by=0.5), AugMix(), FILL, crop=True)(pixels, seeded())
    assert torch.equal(first, second) and torch.equal(first, 0.25 * (clean > 0))
    assert clean[clean > 0].min() < 20 / 255 and clean.max() > 0.5


@pytest.mark.parametrize(("name", "cause"), [("shrink", "29"), ("to_bytes", "uint8"), ("forget", "NoneType")])
def test_a_wrong_result_of_the_users_function_is_named(pixels, seeded, own, name, cause):
    with pytest.raises(InputError, match=f"own_steps:{name}.*{cause}.*should return.*float32"):
        augmenter(own(name))(pixels, seeded())


def test_a_parameter_that_the_users_function_lacks_is_named(own):
    with pytest.raises(InputError, match=r"own_steps:shrink.*argument 'amount'"):
        augmenter(own("shrink", amount=2))
