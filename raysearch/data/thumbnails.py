"""How alike two images look, judged by thumbnails, or by sketches of 256 bits where no pixels may be kept.

A distance is one minus a correlation: 0 for the same picture, and about 1 for unrelated ones.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from raysearch.data.images import Keys, Rows
from raysearch.data.neighbours import Points, Vectors, chunks

Thumbnails = NDArray[np.uint8]
"""N×16×16×3."""

SIDE = 16
SHAPE = (SIDE, SIDE, 3)
VALUES = SIDE * SIDE * 3
SKETCH_BITS = 256
BRIGHTNESS = 48
"""Images whose mean grey levels are further apart than this are unrelated, though they correlate."""


def thumbnail(image: Image.Image) -> NDArray[np.uint8]:
    """Of the whole RGB image, whatever its shape."""
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=8))


def thumbnail_points(thumbnails: Thumbnails) -> Points:
    brightness = thumbnails.mean(axis=(1, 2, 3), dtype=np.float32)

    def vectors(rows: Rows) -> Vectors:
        return _appearance(thumbnails[rows])

    def distances(rows: Rows) -> Vectors:
        chosen = vectors(rows)
        found: Vectors = 1 - chosen @ chosen.T
        found[np.abs(brightness[rows, None] - brightness[rows]) > BRIGHTNESS] = 1
        return found

    return Points(len(thumbnails), vectors, distances)


def aligned_distances(thumbnails: Thumbnails, first: Rows, second: Rows) -> Vectors:
    """Between these pairs, once a shift of up to a thumbnail's pixel is undone (Lucas and Kanade, 1981)."""
    distances = np.zeros(len(first), np.float32)
    for pairs in chunks(len(first)):
        one = thumbnails[first[pairs]].astype(np.float32)
        other = thumbnails[second[pairs]].astype(np.float32)
        down, across = np.gradient((one + other) / 2, axis=(1, 2))
        slopes = np.stack([down, across], axis=-1).reshape(-1, VALUES, 2)
        shift = np.linalg.pinv(slopes) @ (other - one).reshape(*slopes.shape[:2], 1)
        halfway = (slopes @ np.clip(shift, -1, 1)).reshape(one.shape) / 2
        distances[pairs] = 1 - np.einsum("ij,ij->i", _appearance(one + halfway), _appearance(other - halfway))
    return distances


def sketches_of(thumbnails: Thumbnails) -> Keys:
    """N×4 words: on which side of each of 256 fixed planes an image lies (Charikar, 2002)."""
    sides = [_appearance(thumbnails[rows]) @ _planes() > 0 for rows in chunks(len(thumbnails))]
    return np.packbits(np.concatenate(sides), axis=1).view(">u8").astype(np.uint64)


def sketch_points(sketches: Keys) -> Points:
    packed = np.ascontiguousarray(sketches, ">u8").view(np.uint8)

    def vectors(rows: Rows) -> Vectors:
        return np.unpackbits(packed[rows], axis=1).astype(np.float32) * 2 - 1

    def distances(rows: Rows) -> Vectors:
        signs = vectors(rows)
        differing = (1 - signs @ signs.T / SKETCH_BITS) / 2
        return np.asarray(1 - np.cos(np.pi * differing), np.float32)

    return Points(len(sketches), vectors, distances)


def _appearance(thumbnails: Thumbnails | Vectors) -> Vectors:
    """Colours and edges count alike. Colours alone would match any two objects on one plain background."""
    pixels = thumbnails.astype(np.float32)
    colours = pixels.reshape(-1, VALUES)
    grey = pixels[..., 0] + pixels[..., 1] + pixels[..., 2]
    edges = np.hstack([np.diff(grey, axis=axis).reshape(-1, SIDE * (SIDE - 1)) for axis in (1, 2)])
    return np.hstack([_half_of_unit(colours - colours.mean(axis=1, keepdims=True)), _half_of_unit(edges)])


def _half_of_unit(vectors: Vectors) -> Vectors:
    squares = np.einsum("ij,ij->i", vectors, vectors)
    return np.asarray(vectors / np.sqrt(2 * np.maximum(squares, 1e-6))[:, None])


@cache
def _planes() -> Vectors:
    """Saved sketches depend on these, and NumPy keeps the stream of `RandomState` as it is."""
    size = _appearance(np.zeros((1, *SHAPE), np.uint8)).shape[1]
    return np.random.RandomState(0).randn(size, SKETCH_BITS).astype(np.float32)
