"""Decoding a split batch by batch, in threads that run ahead of the consumer."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import astuple, dataclass
from pathlib import Path
from random import Random
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from raysearch.data import cache
from raysearch.data.decode import Framing
from raysearch.data.images import Content, Images, Rows, digest_of
from raysearch.errors import InputError, first_line

Pixels = NDArray[np.uint8]
T = TypeVar("T")
BATCHES_AHEAD = 2
LARGE_FILE = 2**18


@dataclass(frozen=True, eq=False)
class Reader:
    """The images of one split, by their position in it."""

    images: Images
    rows: Rows
    digests: NDArray[np.uint64]
    framing: Framing

    def reachable(self) -> bool:
        """Judged by a few dozen images from all over the split."""
        return all(self.images.reachable(int(row)) for row in self.rows[:: len(self.rows) // 32 + 1])

    def _empty(self, count: int) -> Pixels:
        return np.empty((count, *self.framing.shape), np.uint8)

    def decode(self, batches: Iterable[Rows], workers: int, seed: int | None = None) -> Iterator[Pixels]:
        """N×C×H×W for each batch of positions; with a `seed`, as random resized crops.

        Pillow releases the interpreter lock while it decodes and resizes, and the threads write
        straight into the batch, so nothing is pickled, collated or copied between processes.
        """
        if workers == 0:
            for positions in batches:
                self._fill(pixels := self._empty(len(positions)), positions, seed)
                yield pixels
            return

        pending: deque[tuple[Pixels, list[Future[None]]]] = deque()

        def oldest() -> Pixels:
            pixels, parts = pending.popleft()
            for part in parts:
                part.result()
            return pixels

        pool = ThreadPoolExecutor(workers, thread_name_prefix="decode")
        try:
            for positions in batches:
                pixels = self._empty(len(positions))
                shares = zip(np.array_split(pixels, workers), np.array_split(positions, workers), strict=True)
                pending.append((pixels, [pool.submit(self._fill, *share, seed) for share in shares]))
                if len(pending) > BATCHES_AHEAD:
                    yield oldest()
            while pending:
                yield oldest()
        finally:
            pool.shutdown(cancel_futures=True)

    def content(self, position: int) -> Content:
        row = int(self.rows[position])
        content = self.images.read(row)
        if isinstance(content, bytes) and digest_of(content) != int(self.digests[position]):
            raise InputError(f"{self.images.name(row)} changed during the run. Run the command again.")
        return content

    def resized(self, position: int, render: Callable[[Content], Pixels]) -> Pixels:
        """An image is scored many times, so a large photograph's result is kept in the cache."""
        content = self.content(position)
        if not isinstance(content, bytes) or len(content) < max(
            LARGE_FILE, 2 * math.prod(self.framing.shape)
        ):
            return render(content)
        key = cache.key_of("resized", render.__qualname__, int(self.digests[position]), astuple(self.framing))
        return cache.remembered(key, lambda: render(content))

    def _fill(self, pixels: Pixels, positions: Rows, seed: int | None) -> None:
        for slot, position in enumerate(positions.tolist()):
            if seed is None:
                pixels[slot] = self.resized(position, self.framing.render)
            else:
                pixels[slot] = self.framing.render(self.content(position), Random(f"{seed} {position}"))


def readable_batches(
    files: list[Path], size: int, render: Callable[[bytes], T], on_unreadable: Callable[[str], None]
) -> Iterator[list[tuple[Path, T]]]:
    """Batches of up to `size` files, each with its rendered image."""

    def read(file: Path) -> tuple[Path, T] | None:
        try:
            return file, render(file.read_bytes())
        except Exception as error:
            on_unreadable(f"{file} cannot be read as an image ({first_line(error)}).")
            return None

    for start in range(0, len(files), size):
        with ThreadPoolExecutor() as pool:
            batch = list(filter(None, pool.map(read, files[start : start + size])))
        if batch:
            yield batch
