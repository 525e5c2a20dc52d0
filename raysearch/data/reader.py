"""Decoding a split batch by batch, in threads that run ahead of the consumer."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import astuple, dataclass
from functools import cached_property
from pathlib import Path
from random import Random
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from raysearch.data import cache
from raysearch.data.decode import Framing
from raysearch.data.images import Content, Encoded, Images, Rows, digest_of
from raysearch.data.pixel_file import PixelFile
from raysearch.data.pixel_file import Pixels as Pixels
from raysearch.errors import InputError, first_line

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

    @cached_property
    def key(self) -> str:
        """Changes with any image's content, with their order, and with the framing."""
        return cache.key_of(self.digests, astuple(self.framing))

    def reachable(self) -> bool:
        """Judged by a few dozen images from all over the split."""
        return all(self.images.reachable(int(row)) for row in self.rows[:: len(self.rows) // 32 + 1])

    def decode(
        self, batches: Iterable[Rows], workers: int, seed: int | None = None, *, cached: bool = False
    ) -> Iterator[Pixels]:
        """N×C×H×W for each batch of positions; with a `seed`, as random resized crops.

        If `cached`, each image is rendered once on this machine, for all workers, where the cache has room.
        Pillow releases the interpreter lock while it decodes and resizes, and the threads write
        straight into the batch, so nothing is pickled, collated or copied between processes.
        """
        file = self._pixel_file(seed) if cached else None
        if workers == 0:
            for positions in batches:
                pixels = self._empty(len(positions))
                self._fill(pixels, positions, seed, file)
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
                count = min(workers, len(positions))
                shares = zip(np.array_split(pixels, count), np.array_split(positions, count), strict=True)
                pending.append((pixels, [pool.submit(self._fill, *share, seed, file) for share in shares]))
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
        """A large photograph's result is also cached by itself, for any split that it is in."""
        content = self.content(position)
        least_bytes = max(LARGE_FILE, 2 * math.prod(self.framing.shape))
        if not isinstance(content, bytes) or len(content) < least_bytes:
            return render(content)
        key = cache.key_of("resized", render.__qualname__, int(self.digests[position]), astuple(self.framing))
        return cache.remembered(key, lambda: render(content))

    def _empty(self, count: int) -> Pixels:
        return np.empty((count, *self.framing.shape), np.uint8)

    def _pixel_file(self, seed: int | None) -> PixelFile | None:
        """Trials with the same seed get the same random crops in each epoch, so those are shared too."""
        if not isinstance(self.images, Encoded):
            return None
        shelf = "decoded" if seed is None else "random-crops"
        key = cache.key_of(cache.code_version(), self.key, str(seed))
        return PixelFile.find(shelf, key, len(self.rows), math.prod(self.framing.shape))

    def _fill(self, pixels: Pixels, positions: Rows, seed: int | None, file: PixelFile | None) -> None:
        wanted = positions.tolist()
        missing = file.read(wanted, pixels) if file else range(len(wanted))
        for row in missing:
            pixels[row] = self._render(wanted[row], seed)
        if file and missing:
            file.write({wanted[row]: pixels[row] for row in missing})

    def _render(self, position: int, seed: int | None) -> Pixels:
        if seed is None:
            return self.resized(position, self.framing.render)
        return self.framing.render(self.content(position), Random(f"{seed} {position}"))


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
