import io
import struct
from random import Random

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps, PngImagePlugin
from torchvision import transforms

from raysearch.data.decode import Framing, _random_box


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def render(content, height=8, width=8, fraction=1.0):
    return Framing(3, height, width, fraction).render(content).transpose(1, 2, 0).astype(int)


def palette():
    image = Image.new("P", (8, 8), 1)
    image.putpalette([0, 0, 0, 10, 200, 30])
    return image


@pytest.mark.parametrize(
    ("content", "colour"),
    [
        (encoded(Image.new("L", (8, 8), 77)), (77, 77, 77)),
        (encoded(Image.new("1", (8, 8), 1)), (255, 255, 255)),
        (encoded(Image.new("RGBA", (8, 8), (9, 8, 7, 255))), (9, 8, 7)),
        (encoded(Image.new("RGBA", (8, 8), (9, 8, 7, 0))), (255, 255, 255)),
        (encoded(Image.new("LA", (8, 8), (0, 128))), (127, 127, 127)),
        (encoded(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG", quality=100), (255, 0, 0)),
        (encoded(palette()), (10, 200, 30)),
        (encoded(palette(), transparency=1), (255, 255, 255)),
        (encoded(Image.new("I;16", (8, 8), 100 * 257)), (100, 100, 100)),
        (encoded(Image.new("I;16B", (8, 8), 25700 + 100), "TIFF"), (100, 100, 100)),
        (encoded(Image.new("F", (8, 8), 0.2), "TIFF"), (51, 51, 51)),
    ],
    ids=str.split("grey bit opaque clear half cmyk palette clear-palette 16-bit big-endian float"),
)
def test_modes(content, colour):
    assert (render(content) == colour).all()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation(kind, orientation, turns):
    upright = np.zeros((32, 16, 3), np.uint8)
    upright[:16, :8] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    options = {"JPEG": {"quality": 100}, "WEBP": {"lossless": True}}.get(kind, {})
    content = encoded(Image.fromarray(np.rot90(upright, turns)), kind, exif=exif, **options)
    assert np.array_equal(render(content, 32, 16), upright)


@pytest.mark.parametrize(("height", "width"), [(375, 500), (500, 333), (100, 131), (224, 224)])
def test_evaluation_is_the_imagenet_protocol(kit, height, width):
    image = Image.fromarray(kit.noise(1, height, width)[0])
    expected = transforms.CenterCrop(224)(transforms.Resize(256)(image))
    assert np.abs(render(encoded(image), 224, 224, 0.875) - np.asarray(expected)).max() <= 1


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_big_turned_jpeg_keeps_its_geometry_when_decoded_at_reduced_scale(kit, orientation):
    image = Image.fromarray(kit.noise(1, 4, 6)[0]).resize((1001, 697), Image.Resampling.BICUBIC)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    content = encoded(image, "JPEG", quality=95, exif=exif)
    expected = render(np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(content)))), 32, 32)
    assert np.abs(render(content, 32, 32) - expected).mean() < 1


@pytest.mark.parametrize(("width", "height"), [(500, 375), (1, 1), (1000, 3)])
def test_random_crops_lie_inside_the_image(width, height):
    left, top, right, bottom = np.array([_random_box(width, height, Random(n)) for n in range(300)]).T
    assert ((left >= 0) & (left < right) & (right <= width)).all()
    assert ((top >= 0) & (top < bottom) & (bottom <= height)).all()


def test_random_crops_span_the_published_areas_and_aspects():
    left, top, right, bottom = np.array([_random_box(400, 400, Random(n)) for n in range(2000)]).T
    area, aspect = (right - left) * (bottom - top) / 400**2, (right - left) / (bottom - top)
    assert (area.min(), area.max()) == pytest.approx((0.08, 1), abs=0.03)
    assert (aspect.min(), aspect.max()) == pytest.approx((3 / 4, 4 / 3), abs=0.01)


def exif_block(*tags):
    entries = b"".join(struct.pack("<HHI4s", *tag) for tag in tags)
    return b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(tags)) + entries + bytes(4)


@pytest.mark.filterwarnings("ignore:(Possibly c|C)orrupt EXIF", "ignore:Truncated File Read")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    ("block", "turns"),
    [
        (b"Exif\0\0" + bytes(20), 0),
        (exif_block((274, 3, 1, b"\6"))[:12], 0),
        (exif_block((274, 2, 2, b"6")), 0),
        (exif_block((274, 3, 1, b"\6"), (282, 2, 3, b"72")), -1),
        (exif_block((274, 3, 1, b"\6"), (282, 1, 1, b"7"), (296, 3, 1, b"\2")), -1),
        (exif_block((274, 3, 1, b"\3"), (34665, 4, 1, b"\xff\xff")), 2),
    ],
    ids=[
        "no header",
        "cut off",
        "orientation as text",
        "resolution as text",
        "as a byte",
        "pointer to nowhere",
    ],
)
def test_damaged_exif_leaves_the_pixels_and_any_sound_orientation(kit, kind, block, turns):
    image = Image.fromarray(kit.noise(1, 8, 8)[0])
    expected = np.rot90(render(encoded(image, kind)), turns)
    for options in ({}, {"dpi": (72, 72)}):
        assert np.array_equal(render(encoded(image, kind, exif=block, **options)), expected)


def test_a_png_with_a_large_profile_or_text_is_read_and_one_with_damaged_pixels_is_not(kit):
    pixels, text = kit.noise(1, 8, 8)[0], PngImagePlugin.PngInfo()
    text.add_text("history", "a" * 2_000_000, zip=True)
    content = encoded(Image.fromarray(pixels), icc_profile=bytes(3_000_000), pnginfo=text)
    assert np.array_equal(render(content), pixels)
    start = content.index(b"IDAT") + 4
    with pytest.raises(OSError, match="broken data stream"):
        render(content[:start] + bytes(8) + content[start + 8 :])
