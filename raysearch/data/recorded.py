"""Where a run's record of its splits has the images that the source holds today."""

from collections.abc import Mapping, Sequence

import numpy as np

from raysearch.data.images import Keys, Rows
from raysearch.data.index import Mask
from raysearch.store.splits import RecordedSplits, pack, unpack

DRAWN_FROM = {"test": ("train", "validation"), "validation": ("train",)}
"""The splits that the images went to which each draw left."""


class EarlierSplits:
    """Every mask has a value for each row of the source, unless rows are given."""

    def __init__(
        self, recorded: RecordedSplits | None, identities: Keys, amounts: Mapping[str, int | float]
    ) -> None:
        """`amounts` has the count or share of each split that is to be drawn today."""
        recorded = recorded or RecordedSplits()
        self._identities = identities
        self._amounts = dict(amounts)
        self._members = {name: unpack(packed) for name, packed in recorded.members.items()}
        self._redrawn: set[str] = set()
        self.is_old = np.ones(len(identities), bool)
        """Whether the image was there before. A run without a record is taken to have had them all."""
        if self._members:
            self._redrawn = {name for name in DRAWN_FROM if recorded.amounts.get(name) != amounts.get(name)}
            self.is_old = self._listed_in(*self._members)
        self.unchecked = set(recorded.unchecked) - self._redrawn

    def excused(self, name: str) -> Mask:
        """The images that may stay in or out of this split, whatever they are near copies of."""
        return self.is_old & (name in self.unchecked)

    def draw(self, name: str, rows: Rows) -> tuple[Mask, Mask]:
        """Which of these rows the split's draw held out, and which it kept. None, if its size has changed."""
        if name in self._redrawn:
            return np.zeros(len(rows), bool), np.zeros(len(rows), bool)
        held = self._listed_in(name)[rows]
        kept = self._listed_in(*DRAWN_FROM[name])[rows]
        # Two groups may have the same image, which then tells nothing of either.
        return held & ~kept, kept & ~held

    def updated(self, drawn: Mapping[str, Rows], unchecked: Sequence[str]) -> RecordedSplits:
        members = {}
        for name, rows in drawn.items():
            removed = np.setdiff1d(self._members.get(name, self._identities[:0]), self._identities)
            members[name] = pack(np.union1d(self._identities[rows], removed))
        return RecordedSplits(members=members, amounts=self._amounts, unchecked=tuple(unchecked))

    def _listed_in(self, *names: str) -> Mask:
        listed = [self._members[name] for name in names if name in self._members]
        return np.isin(self._identities, np.concatenate([self._identities[:0], *listed]))
