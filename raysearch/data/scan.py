"""One look at every image before training: can it be read, how big is it, and which image is it."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import UnidentifiedImageError

from raysearch.data import cache
from raysearch.data.bit_depth import DARK_COLOUR, LOST_BITS
from raysearch.data.decode import GREY_MODES, as_seen, bits_used, open_image
from raysearch.data.images import Content, Encoded, Images, Keys, Rows, digest_of
from raysearch.data.index import ImageIndex, some
from raysearch.data.thumbnails import SHAPE, Thumbnails, thumbnail
from raysearch.errors import InputError
from raysearch.spec.data import SMALL_SIDE

FACTS = np.dtype(
    [
        ("stamp", "<u8"),
        ("digest", "<u8"),  # Of the file.
        ("identity", "<u8"),  # Of its pixels, so that a copy in another format or with other tags matches.
        ("width", "<i4"),
        ("height", "<i4"),
        ("grey", "?"),
        ("bits", "i1"),  # How many a 16-bit grey image uses. 0 for any other, or DARK_COLOUR.
    ]
)
FACTS_AND_THUMBNAIL = np.dtype([*FACTS.descr, ("thumbnail", "u1", SHAPE)])

WORTH_CACHING = 1000
PIXELS_WORTH_CACHING = 10**8
"""Fewer images than `WORTH_CACHING`, with fewer pixels in all than this, are scanned by every command."""


def threads_for(pixels: float) -> int:
    """Tiny images spend their time in Python, where threads only get in each other's way."""
    return (os.cpu_count() or 1) if pixels > SMALL_SIDE**2 else 1


class Survey:
    """The facts of a source's images. Each is scanned when it is first asked for."""

    def __init__(self, index: ImageIndex, source: str, *, thumbnails: bool) -> None:
        self._images = index.images
        self._source = source
        self._facts = np.zeros(len(index.labels), FACTS)
        self._thumbnails = np.zeros((len(index.labels), *SHAPE), np.uint8) if thumbnails else None

    def facts(self, rows: Rows) -> NDArray[Any]:
        if len(new := np.unique(rows[self._facts["width"][rows] == 0])):
            found = scan(self._images, new, self._source, thumbnails=self._thumbnails is not None)
            self._facts[new] = found[list(FACTS.names or ())]
            if self._thumbnails is not None:
                self._thumbnails[new] = found["thumbnail"]
        return self._facts[rows]

    def identities(self, rows: Rows) -> Keys:
        return self.facts(rows)["identity"].copy()

    def thumbnails(self, rows: Rows) -> Thumbnails | None:
        """None if near copies are not looked for."""
        if self._thumbnails is None:
            return None
        self.facts(rows)
        return self._thumbnails[rows]


def scan(images: Images, rows: Rows, source: str, *, thumbnails: bool = False) -> NDArray[Any]:
    """The `FACTS` of each row. An image is decoded only if it is new or has changed since last time."""
    facts = np.zeros(len(rows), FACTS_AND_THUMBNAIL if thumbnails else FACTS)
    if not isinstance(images, Encoded):
        for position, row in enumerate(rows.tolist()):
            facts[position] = (0, *_facts_of(images.read(row), thumbnails))
        return facts

    facts["stamp"] = [digest_of(images.stamp(row).encode()) for row in rows.tolist()]
    key = cache.key_of("survey", str(facts.dtype), source)
    known = cache.recall(key)
    if known is None:
        known = facts[:0]
    seen = np.isin(facts["stamp"], known["stamp"])
    facts[seen] = known[np.searchsorted(known["stamp"], facts["stamp"][seen])]

    problems = _examine(images, rows, facts, np.flatnonzero(~seen), thumbnails)
    learnt = facts[~seen & (facts["width"] > 0)]
    pixels = facts["width"].astype(float) @ facts["height"]
    if len(learnt) and (len(rows) >= WORTH_CACHING or pixels >= PIXELS_WORTH_CACHING):
        known = np.concatenate([known, learnt])
        cache.keep(key, known[np.argsort(known["stamp"])])
    if problems:
        raise InputError(
            f"{len(problems):,} of the images cannot be read. Mend or remove {some(sorted(problems), 20)}."
        )
    return facts


def _facts_of(content: Content, with_thumbnail: bool) -> tuple[Any, ...]:
    """The fields that follow the stamp."""
    image = open_image(content)
    is_deep = ";16" in str(getattr(image, "tile", ""))  # Known only before the pixels are read.
    bits = bits_used(np.asarray(image)) if image.mode[0] == "I" else 0
    seen = as_seen(image, "RGB", bits)
    if is_deep and not bits and np.asarray(seen).max() < 2 ** (8 - LOST_BITS):
        bits = DARK_COLOUR
    pixels_digest = hashlib.sha256(f"{seen.width} {seen.height}".encode())
    pixels_digest.update(seen.tobytes())
    identity = int.from_bytes(pixels_digest.digest()[:8])
    facts = (digest_of(content), identity, *seen.size, image.mode in GREY_MODES, bits)
    return (*facts, thumbnail(seen)) if with_thumbnail else facts


def _examine(images: Images, rows: Rows, facts: NDArray[Any], positions: Rows, thumbnails: bool) -> list[str]:
    """Fill in `facts` at `positions`, and say which images are unreadable and why."""
    problems = []

    def examine(chunk: Rows) -> None:
        for position in chunk:
            row = int(rows[position])
            try:
                facts[position] = (facts["stamp"][position], *_facts_of(images.read(row), thumbnails))
            except InputError:
                raise
            except UnidentifiedImageError:
                problems.append(f"{images.name(row)} (not an image)")
            except Exception as error:  # Pillow's decoders raise all kinds
                problems.append(f"{images.name(row)} ({getattr(error, 'strerror', None) or error})")

    first, *chunks = np.split(positions, range(8, len(positions), 64))
    examine(first)
    with ThreadPoolExecutor(threads_for(np.max(facts["width"] * facts["height"]))) as pool:
        list(pool.map(examine, chunks))
    return problems
