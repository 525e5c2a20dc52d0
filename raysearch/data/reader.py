"""Decoding a split batch by batch, in threads that run ahead of the consumer."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from random import Random

import numpy as np
from numpy.typing import NDArray

from raysearch.data.decode import Framing
from raysearch.data.images import Content, Images, Rows, digest_of
from raysearch.errors import InputError

Pixels = NDArray[np.uint8]
BATCHES_AHEAD = 2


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

    def _fill(self, pixels: Pixels, positions: Rows, seed: int | None) -> None:
        for slot, position in enumerate(positions.tolist()):
            random = None if seed is None else Random(f"{seed} {position}")
            pixels[slot] = self.framing.render(self.content(position), random)
