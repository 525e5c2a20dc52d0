"""Decoding a split batch by batch, in threads that run ahead of the consumer."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import astuple, dataclass
from functools import cached_property, partial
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
        self, batches: Iterable[Rows], workers: int, seeds: Sequence[int] = (), *, cached: bool = False
    ) -> Iterator[Pixels]:
        """N×C×H×W for each batch of positions; with `seeds`, as the random resized crops of the first.

        If `cached`, each image is rendered once on this machine, for all workers, where the cache has room.
        An image that has to be decoded is then also cropped for the other seeds, which come next.

        Pillow releases the interpreter lock while it decodes and resizes, and the threads write
        straight into the batch, so nothing is pickled, collated or copied between processes.
        """
        fill = self._filler(seeds, cached)
        if workers == 0:
            for positions in batches:
                pixels = self._empty(len(positions))
                fill(pixels, positions)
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
                pending.append((pixels, [pool.submit(fill, *share) for share in shares]))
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
        digest = int(self.digests[position])
        key = cache.key_of(
            "resized", cache.code_version(), render.__qualname__, digest, astuple(self.framing)
        )
        return cache.remembered(key, lambda: render(content))

    def _empty(self, count: int) -> Pixels:
        return np.empty((count, *self.framing.shape), np.uint8)

    def _filler(self, seeds: Sequence[int], cached: bool) -> Callable[[Pixels, Rows], None]:
        """A function that writes the images at some positions into a batch."""
        cached = cached and isinstance(self.images, Encoded)
        if not seeds:
            return partial(self._fill_centre_crops, self._pixel_file("decoded") if cached else None)
        # Trials with the same seed get the same crops in each epoch, so those are shared too.
        files = {}
        for seed in seeds if cached else ():
            if file := self._pixel_file("random-crops", seed):
                files[seed] = file
        return partial(self._fill_random_crops, seeds[0], files)

    def _pixel_file(self, shelf: str, *seed: int) -> PixelFile | None:
        key = cache.key_of(cache.code_version(), self.key, seed)
        return PixelFile.find(shelf, key, len(self.rows), math.prod(self.framing.shape))

    def _fill_centre_crops(self, file: PixelFile | None, pixels: Pixels, positions: Rows) -> None:
        wanted = positions.tolist()
        missing = file.read(wanted, pixels) if file else range(len(wanted))
        for row in missing:
            pixels[row] = self.resized(wanted[row], self.framing.render)
        if file and missing:
            file.write({wanted[row]: pixels[row] for row in missing})

    def _fill_random_crops(
        self, seed: int, files: dict[int, PixelFile], pixels: Pixels, positions: Rows
    ) -> None:
        wanted = positions.tolist()
        missing = files[seed].read(wanted, pixels) if seed in files else range(len(wanted))
        if not missing:
            return
        crops: dict[int, dict[int, Pixels]] = {crop_seed: {} for crop_seed in (seed, *files)}
        for row in missing:
            position = wanted[row]
            randoms = [Random(f"{crop_seed} {position}") for crop_seed in crops]
            rendered = self.framing.random_crops(self.content(position), randoms)
            for by_position, crop in zip(crops.values(), rendered, strict=True):
                by_position[position] = np.ascontiguousarray(crop)
            pixels[row] = crops[seed][position]
        for crop_seed, file in files.items():
            file.write(crops[crop_seed])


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
