"""One look at every image before training: can it be read, how big is it, and what is its digest."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import UnidentifiedImageError

from raysearch.data import cache
from raysearch.data.decode import GREY_MODES, as_seen, open_image, upright_size
from raysearch.data.images import Encoded, Images, Rows, digest_of
from raysearch.data.index import some
from raysearch.errors import InputError
from raysearch.spec.data import SMALL_SIDE

FACTS = np.dtype([("stamp", "<u8"), ("digest", "<u8"), ("width", "<i4"), ("height", "<i4"), ("grey", "?")])
WORTH_CACHING = 1000
"""Fewer images than this are decoded again by every command."""


def threads_for(pixels: float) -> int:
    """Tiny images spend their time in Python, where threads only get in each other's way."""
    return (os.cpu_count() or 1) if pixels > SMALL_SIDE**2 else 1


def scan(images: Images, rows: Rows, source: str) -> NDArray[Any]:
    """The `FACTS` of each row. An image is decoded only if it is new or has changed since last time."""
    facts = np.zeros(len(rows), FACTS)
    if not isinstance(images, Encoded):
        facts["height"], facts["width"], channels = np.shape(images.read(0))
        facts["grey"] = channels <= 2
        facts["digest"] = [digest_of(images.read(row)) for row in rows.tolist()]
        return facts

    facts["stamp"] = [digest_of(images.stamp(row).encode()) for row in rows.tolist()]
    key = cache.key_of("survey", source)
    known = cache.recall(key)
    if known is None:
        known = facts[:0]
    seen = np.isin(facts["stamp"], known["stamp"])
    facts[seen] = known[np.searchsorted(known["stamp"], facts["stamp"][seen])]
    problems = _examine(images, rows, facts, np.flatnonzero(~seen))
    learnt = facts[~seen & (facts["width"] > 0)]
    if len(learnt) and len(rows) >= WORTH_CACHING:
        known = np.concatenate([known, learnt])
        cache.keep(key, known[np.argsort(known["stamp"])])
    if problems:
        raise InputError(
            f"{len(problems):,} of the images cannot be read. Mend or remove {some(sorted(problems), 20)}."
        )
    return facts


def _examine(images: Images, rows: Rows, facts: NDArray[Any], positions: Rows) -> list[str]:
    """Fill in `facts` at `positions`, and say which images are unreadable and why."""
    problems = []

    def examine(chunk: Rows) -> None:
        for position in chunk:
            row = int(rows[position])
            try:
                content = images.read(row)
                image = open_image(content)
                found = (digest_of(content), *upright_size(image), image.mode in GREY_MODES)
                image.draft(None, (1, 1))  # reads a JPEG to its end, at a fraction of the cost
                as_seen(image, "RGB")
                facts[position] = (facts["stamp"][position], *found)
            except InputError:
                raise
            except UnidentifiedImageError:
                problems.append(f"{images.name(row)} (not an image)")
            except Exception as error:  # Pillow's decoders raise all kinds
                problems.append(f"{images.name(row)} ({getattr(error, 'strerror', None) or error})")

    first, *chunks = np.split(positions, range(64, len(positions), 64))
    examine(first)
    with ThreadPoolExecutor(threads_for(np.max(facts["width"] * facts["height"]))) as pool:
        list(pool.map(examine, chunks))
    return problems
