"""From an image of any size and mode to uint8 pixels of the data set's shape."""

import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin, UnidentifiedImageError

from raysearch.data.images import Content
from raysearch.store.interface import CropOffset, Fit
from raysearch.store.manifest import DataFacts

Box = tuple[float, float, float, float]
"""Left, top, right, bottom, in pixels."""

GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16L", "I;16B", "F")
# The random resized crop of Szegedy et al., Going Deeper with Convolutions.
CROP_AREA = (0.08, 1.0)
CROP_ASPECT = 4 / 3

SLIVER = 100
"""Of an image this many times longer than wide, only the centre is resized: the whole might fill memory."""

JPEG_START = b"\xff\xd8"
EXIF_START = b"Exif\0\0"
PNG_PROFILE_BYTES = 64 * 2**20
"""How large a PNG's colour profile or text may be. Pillow's own 1 MB is too little for slide scanners."""
TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
"""By EXIF orientation. Pillow's `exif_transpose` also rewrites the other tags, and fails on a damaged one."""


def open_image(content: Content) -> Image.Image:
    """Read the header only."""
    if isinstance(content, bytes):
        PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PNG_PROFILE_BYTES)
        try:
            return Image.open(io.BytesIO(content))
        except UnidentifiedImageError:
            if not content.startswith(JPEG_START) or (start := content.find(EXIF_START)) < 0:
                raise
        # Pillow looks for a JPEG's resolution in its EXIF block, and may give the file up over a damaged one.
        image = Image.open(io.BytesIO(content.replace(EXIF_START, bytes(len(EXIF_START)), 1)))
        image.info["exif"] = content[start:]
        return image
    return Image.fromarray(content[..., 0] if content.shape[-1] == 1 else content)


def _orientation(image: Image.Image) -> int:
    """The EXIF orientation that is still to be applied: 1 if there is none, or the block is damaged."""
    if image.format == "TIFF":  # Pillow turns these itself.
        return 1
    if image.format == "PNG":  # The block may follow the pixels, whose own errors must not be ignored.
        image.load()
    try:
        found = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # Pillow's parser raises all kinds
        return 1
    return int(found) if found in TO_UPRIGHT else 1


def orientation_of(path: str) -> int:
    return _orientation(open_image(Path(path).read_bytes()))


def upright_size(image: Image.Image) -> tuple[int, int]:
    """Width and height, once the EXIF orientation is applied."""
    return (image.height, image.width) if _orientation(image) in (5, 6, 7, 8) else image.size


def bits_used(values: NDArray[Any]) -> int:
    """8, 10, 12, 14 or 16: the fewest bits that hold these whole numbers, but for a white marker."""
    others = values[values != 65535]
    bits = max(int((others if others.size > 0.99 * values.size else values).max()).bit_length(), 8)
    return bits + bits % 2


def top_8_bits(values: NDArray[Any], bit_depth: int) -> NDArray[np.uint8]:
    """Of whole numbers from 0. Those that need more than `bit_depth` bits become white."""
    pixels: NDArray[np.uint8] = np.minimum(values >> (bit_depth - 8), 255).astype(np.uint8)
    return pixels


def as_seen(image: Image.Image, mode: str, bit_depth: int | None = None) -> Image.Image:
    """Decode to 8-bit `L` or `RGB` as a viewer shows it: upright, and white where it is transparent.

    A 16-bit image uses `bit_depth` of its bits, by default all.
    """
    image.load()
    if (turn := TO_UPRIGHT.get(_orientation(image))) is not None:
        image = image.transpose(turn)
    if image.mode[0] in "IF":
        # Pillow's own conversion would clip these at 255.
        white = 1 if image.mode == "F" else 65535
        values = np.asarray(image)
        if not 0 <= values.min() <= values.max() <= white:
            raise ValueError(f"pixel values should be from 0 to {white}")
        is_float = image.mode == "F"
        image = Image.fromarray(
            np.rint(values * 255.0).astype(np.uint8) if is_float else top_8_bits(values, bit_depth or 16)
        )
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


@dataclass(frozen=True)
class Framing:
    """How images are brought to one shape."""

    channels: int
    height: int
    width: int
    crop_fraction: float = 1.0
    """The share of the shorter side that the centre crop keeps."""
    interpolation: str = "bilinear"
    """One of Pillow's filters."""
    bit_depth: int | None = None
    """How many bits 16-bit images use. None if there are no such images."""
    fit: Fit = "crop"
    """`squash` resizes each side by itself before the centre crop, so that the proportions change."""
    crop_offset: CropOffset = "nearest"
    """How half an odd margin is rounded."""

    @classmethod
    def of(cls, data: DataFacts) -> "Framing":
        """That of a saved run."""
        return cls(
            *data.shape, data.crop_fraction, data.interpolation, data.bit_depth, data.fit, data.crop_offset
        )

    @property
    def key(self) -> tuple[float | str, ...]:
        """For fingerprints. It leaves out what is usual, which saved runs never wrote."""
        key: list[float | str] = [*self.shape, self.crop_fraction]
        if self.bit_depth:
            key.append(self.bit_depth)
        if (self.interpolation, self.fit, self.crop_offset) != ("bilinear", "crop", "nearest"):
            key += [self.interpolation, self.fit, self.crop_offset]
        return tuple(key)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width

    @property
    def shorter_side(self) -> int:
        """After the resize that precedes the centre crop."""
        return round(min(self.height, self.width) / self.crop_fraction)

    def resize_and_crop(self, width: int, height: int) -> tuple[tuple[int, int], tuple[int, int, int, int]]:
        """The width and height that an image of this size is resized to, and the box that is then kept."""
        if self.fit == "squash":
            across = round(self.width / self.crop_fraction)
            down = round(self.height / self.crop_fraction)
        else:
            shorter = min(width, height)
            # An image of another shape than a wide or tall frame needs a larger side to fill it.
            side = max(
                self.shorter_side, -(-self.width * shorter // width), -(-self.height * shorter // height)
            )
            across = side * width // shorter
            down = side * height // shorter
        rounded = math.floor if self.crop_offset == "down" else round
        left = rounded((across - self.width) / 2)
        top = rounded((down - self.height) / 2)
        return (across, down), (left, top, left + self.width, top + self.height)

    def render(self, content: Content) -> NDArray[np.uint8]:
        """C×H×W: the centre crop."""
        return self._planes(self._centre_crop(open_image(content)))

    def random_crops(self, content: Content, randoms: Sequence[Random]) -> Iterator[NDArray[np.uint8]]:
        """C×H×W: a random resized crop for each of `randoms`. They share the work of decoding."""
        whole = open_image(content)
        size = upright_size(whole)
        decoded: dict[tuple[int, int], Image.Image] = {}
        for random in randoms:
            image = whole
            box = _random_box(*size, random)
            # JPEG decodes several times faster at 1/2, 1/4 or 1/8 scale. Staying at twice the size that
            # is needed leaves the antialiasing to the resize.
            spare = int(min((box[2] - box[0]) / self.width, (box[3] - box[1]) / self.height) / 2)
            if spare >= 2 and isinstance(whole, JpegImagePlugin.JpegImageFile):
                image = open_image(content)
                box = _reduce(image, box, spare)
            scale = image.size
            if scale not in decoded:
                decoded[scale] = self._decoded(image)
            yield self._planes(decoded[scale].resize((self.width, self.height), self._filter, box))

    def _planes(self, image: Image.Image) -> NDArray[np.uint8]:
        return np.asarray(image).reshape(self.height, self.width, self.channels).transpose(2, 0, 1)

    def _centre_crop(self, image: Image.Image) -> Image.Image:
        """Exactly the pixels of torchvision's Resize and CenterCrop, which is what a shipped model gets."""
        image = self._decoded(image)
        if image.size == (self.width, self.height) and self.crop_fraction == 1:
            return image
        (across, down), box = self.resize_and_crop(*image.size)
        if max(across, down) > SLIVER * min(across, down):
            kept = np.multiply(box, image.size * 2) / ((across, down) * 2)
            return image.resize((self.width, self.height), self._filter, tuple(kept))
        return image.resize((across, down), self._filter).crop(box)

    def _decoded(self, image: Image.Image) -> Image.Image:
        return as_seen(image, "L" if self.channels == 1 else "RGB", self.bit_depth)

    @property
    def _filter(self) -> Image.Resampling:
        return Image.Resampling[self.interpolation.upper()]


def _reduce(image: Image.Image, box: Box, factor: int) -> Box:
    """Have a JPEG decoded up to `factor` times smaller, and say where `box` then lies."""
    full_width = image.width
    width, height = upright_size(image)
    if not (drafted := image.draft(None, (image.width // factor, image.height // factor))):
        return box
    scale = drafted[1][2] / full_width
    # The sides are rounded up, and some orientations bring that padding to the left or the top.
    orientation = _orientation(image)
    across = -width * scale % 1 if orientation in (2, 3, 6, 7) else 0
    down = -height * scale % 1 if orientation in (3, 4, 7, 8) else 0
    left, top, right, bottom = (edge * scale for edge in box)
    return left + across, top + down, right + across, bottom + down


def _random_box(width: int, height: int, random: Random) -> Box:
    for _ in range(10):
        area = width * height * random.uniform(*CROP_AREA)
        aspect = CROP_ASPECT ** random.uniform(-1, 1)
        across, down = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < across <= width and 0 < down <= height:
            left, top = random.randint(0, width - across), random.randint(0, height - down)
            break
    else:
        across, down = min(width, round(height * CROP_ASPECT)), min(height, round(width * CROP_ASPECT))
        left, top = (width - across) // 2, (height - down) // 2
    return left, top, left + across, top + down
