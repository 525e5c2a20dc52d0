"""The steps as a search-space file writes them."""

import pytest
import torch

from raysearch.augment import Augmenter
from raysearch.errors import InputError
from raysearch.spec import load_spec
from raysearch.spec.augment import Cutout
from raysearch.spec.load import dump_spec
from raysearch.spec.trial import config_id
from tests.support import TINY


def spec_with(steps, *overrides):
    return load_spec(TINY, [f"families.noise.augment={steps}", *overrides])


def identity(configuration):
    return config_id(configuration, load_spec(TINY).model, "data", {}, {})


@pytest.mark.parametrize(
    "steps",
    [
        "[{patch_gaussian: {width: W, sigma: 0.3}}]",
        "[{random_erasing: {width: W}}]",
        "[bass, {one_of: [{cutout: {width: W}}, random_erasing]}]",
    ],
)
def test_a_share_resolves_to_the_configuration_in_pixels(steps):
    share, whole = (spec_with(steps.replace("W", width)).examples[1] for width in ("40%", "38"))
    assert "W 40%" in share.label(share.train) and share.settings != whole.settings
    assert identity(share.in_pixels(96)) == identity(whole) and share.in_pixels(96).settings == whole.settings
    assert whole.in_pixels(32) is whole


def test_an_axis_keeps_shares_apart_from_pixels():
    spec = spec_with("[{cutout: {width: [1, 100%, 1%, 12.5%, 35%]}}]")
    assert [each.in_pixels(30).settings["cutout_width"] for each in spec.examples[1:]] == [1, 30, 1, 4, 11]


def test_an_augmenter_takes_a_share_of_the_shorter_side(pixels, seeded):
    share, whole = (
        Augmenter((Cutout(width=width),), mean=(0.5,), flip=True, crop=True, large=False)(pixels, seeded())
        for width in ("50%", 12)
    )
    assert torch.equal(share[0], whole[0])


def test_a_transforms_lists_are_axes_and_its_inner_lists_are_values():
    spec = spec_with(
        "[{transform: {name: torchvision.GaussianBlur, kernel_size: [3, 5], sigma: [[0.1, 1/2]]}}]"
    )
    assert [axis.column for axis in spec.spaces["noise"].axes] == ["transform_kernel_size", "transform_sigma"]
    _, first, second = spec.examples
    assert second.augment[0].parameters == {"kernel_size": 5, "sigma": (0.1, 0.5)}
    assert (second.settings["transform_kernel_size"], second.settings["transform_sigma"]) == (5, "0.1 0.5")
    assert first.label(spec.train) == "torchvision.GaussianBlur, kernel_size 3, σ 0.1 0.5"
    assert identity(first) != identity(second)


def test_a_saved_spec_gives_the_same_configurations(tmp_path):
    spec = spec_with(
        "[{cutout: {width: [1, 100%]}}, {prime: {strength: [0.25, 0.5, 1]}},"
        " {transform: {name: kornia.RandomAffine, degrees: [[0, 5], 10], shear: null}}]",
        "train.consistency=12",
    )
    (tmp_path / "spec.yaml").write_text(dump_spec(spec))
    assert load_spec(tmp_path / "spec.yaml").examples == spec.examples
    assert all(each.model_validate(each.model_dump(mode="json")) == each for each in spec.examples)


@pytest.mark.parametrize(
    ("steps", "recipe", "message"),
    [
        ("[{cutout: {width: 0%}}]", "lr=1", "width = 0%.*above 0%"),
        ("[{cutout: {width: 0.4}}]", "lr=1", "whole pixels.*40%"),
        ("[{cutout: {width: {low: 100%, high: 200%}}}]", "lr=1", "shares as a list"),
        ("[transform]", "lr=1", "name: is required"),
        ("[{transform: {name: ColorJitter}}]", "lr=1", "torchvision.NAME"),
        ("[{transform: {name: torchvision.Pad, fill: {a: 1}}}]", "lr=1", "`fill` should be"),
        ("[augmix]", "consistency=12", "set one to 0"),
        ("[{one_of: [mixup, prime]}]", "consistency=12", "mixup mixes labels"),
        ("[augmix, cutmix]", "lr=1", "cutmix mixes labels"),
        ("[mixup]", "adversarial={objective: mart}", "mart needs one true class"),
    ],
)
def test_what_cannot_work_is_refused(steps, recipe, message):
    with pytest.raises(InputError, match=message):
        spec_with(steps, f"train.{recipe}")
