"""Every public function takes one image and uint8, and refuses the rest by name."""

import pytest
import torch

from raysearch import augment
from raysearch.errors import InputError

ARGUMENTS = {"transform": {"name": "torchvision.RandomInvert"}, "patch_mask": {"width": 5}}
NAMES = sorted(set(augment.__all__) - {"Augmenter", "balance_uint8"})
BYTES = torch.randint(256, (1, 3, 16, 16), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)


def call(name, images):
    drawing = {} if name == "bass" else {"generator": torch.Generator().manual_seed(1)}
    return getattr(augment, name)(images, **ARGUMENTS.get(name, {}), **drawing)


@pytest.mark.parametrize("name", NAMES)
def test_one_image_and_bytes_give_what_a_float_batch_does(name):
    expected = call(name, BYTES / 255)
    assert torch.equal(call(name, BYTES[0] / 255), expected[0])
    assert torch.equal(
        call(name, BYTES), expected if name == "patch_mask" else expected.mul(255).round().byte()
    )


@pytest.mark.parametrize("name", NAMES)
def test_other_input_is_refused_by_name(name):
    for images in (BYTES.long(), BYTES.numpy(), BYTES[0].permute(1, 2, 0), BYTES.flatten()):
        with pytest.raises(InputError, match=f"^{name} takes"):
            call(name, images)


def test_balance_uint8_takes_one_image_and_refuses_floats():
    assert torch.equal(augment.balance_uint8(BYTES[0], 3), augment.balance_uint8(BYTES, 3)[0])
    with pytest.raises(InputError, match="takes uint8"):
        augment.balance_uint8(BYTES / 255, 3)
