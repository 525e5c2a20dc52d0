"""Corruptions as a step, alone and stacked."""

import pytest
import torch

from raysearch import InputError, augment
from raysearch.corruptions import corrupt
from raysearch.spec import Configuration, load_spec
from tests.support import TINY


def test_each_image_gets_one_of_the_cells_or_is_left(seeded, pixels):
    images = pixels.repeat(20, 1, 1, 1) / 255
    result = augment.corrupt(images, ["contrast", "pixelate"], [4, 5], probability=0.75, generator=seeded())
    options = [
        images,
        *(corrupt(images, name, level) for name in ("contrast", "pixelate") for level in (4, 5)),
    ]
    matches = torch.stack([(result - option).abs().flatten(1).amax(1) < 1.5 / 255 for option in options])
    assert matches.any(0).all() and matches.any(1).all()
    assert 0.1 < matches[0].float().mean() < 0.4


def test_a_stack_applies_its_parts_in_their_order(seeded, pixels):
    images, generator = pixels / 255, seeded()
    one_by_one = corrupt(corrupt(images, "motion_blur", 4, generator), "low_light", 4, generator)
    assert torch.equal(corrupt(images, "motion_blur+low_light", 4, seeded()), one_by_one)
    assert not torch.equal(corrupt(images, "low_light+motion_blur", 4, seeded()), one_by_one)


def test_a_set_in_a_stack_stands_for_each_of_its_corruptions():
    spec = load_spec(TINY, ["final.corruptions={names: [noise + camera:dim, fog]}"])
    stacks = [f"{name}_noise+camera:dim" for name in ("gaussian", "impulse", "shot")]
    assert list(spec.final.corruptions.names) == ["fog", *stacks]
    assert spec.functions == ["camera:dim"]


@pytest.mark.parametrize(
    ("names", "message"),
    [("fog+", "`` is not a corruption"), ("fog+mist", "`mist` is not"), ("all+all+all", "at most 1,000")],
)
def test_a_stack_that_cannot_be_made_is_refused(names, message):
    with pytest.raises(InputError, match=message):
        load_spec(TINY, [f"final.corruptions={{names: {names}}}"])


def test_lists_of_names_and_severities_are_one_setting_and_a_list_of_lists_is_an_axis():
    def labels(step):
        spec = load_spec(TINY | {"families": {"camera": {"augment": [{"corrupt": step}]}}})
        return [spec.label(example) for example in spec.examples[1:]]

    assert labels({"names": ["blur", "low_light"], "severities": [1, 2]}) == [
        "blur low_light, severities 1 2"
    ]
    assert labels({"names": [["blur"], ["fog"]]}) == ["blur", "fog"]


def test_a_model_has_trained_on_a_stack_if_it_saw_any_part():
    configuration = Configuration(augment=[{"corrupt": {"names": "fog+low_light"}}])
    seen = {name: configuration.trained_on(name) for name in ("fog", "snow+low_light", "snow")}
    assert seen == {"fog": True, "snow+low_light": True, "snow": False}
