"""Which images show the same subject: one patient, one photograph, or the very same pixels."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from raysearch.data.classes import plain
from raysearch.data.images import Files, Keys, Rows, digest_of
from raysearch.data.index import ImageIndex
from raysearch.spec.data import Data

ROBOFLOW_COPY = re.compile(r"(.+)\.rf\.[0-9A-Za-z]{8,}\.\w+")
"""How Roboflow names the augmented copies of a photograph: `IMG_1_jpg.rf.HASH.jpg`."""

PATIENT = re.compile(r"(?<![a-z])(patient|subject|person(?=\d+[-_/]))[-_ ]?(?:id[-_ ]?)?(\d+)", re.IGNORECASE)
"""In the name of a file or a folder: `patient_12/3.png`, or `person12_virus_3.png`."""


@dataclass(frozen=True)
class Subjects:
    """Some images' keys. Two images show the same subject if they have any in common."""

    groups: Keys
    photographs: Keys
    identities: Keys

    @classmethod
    def of(cls, index: ImageIndex, rows: Rows, identities: Keys, settings: Data) -> "Subjects":
        files = index.images if isinstance(index.images, Files) else None
        reads_names = files and settings.group_by is not False and settings.rules > 1
        names = (
            [os.fsdecode(name) for name in files.names[rows]] if files and reads_names else [""] * len(rows)
        )
        if index.groups is not None:
            groups = _keys(map(plain, index.group_names))[index.groups[rows]]
        else:
            groups = _keys(map(_patient, names))
        # Each class folder may have had its own 1.jpg. A detector's image belongs to no one class.
        classes = index.class_names(index.labels[rows]) if index.has_one_class_each else [""] * len(rows)
        return cls(groups, _keys(map(_photograph, names, classes)), identities)

    @classmethod
    def joined(cls, *parts: "Subjects") -> "Subjects":
        return cls(*(np.concatenate(keys) for keys in zip(*(part._each_kind for part in parts), strict=True)))

    def __getitem__(self, chosen: Rows | NDArray[np.bool_]) -> "Subjects":
        return Subjects(*(keys[chosen] for keys in self._each_kind))

    @property
    def keys(self) -> Keys:
        """One for each image: that of the widest subject which it is known to belong to."""
        return np.where(
            self.groups > 0, self.groups, np.where(self.photographs > 0, self.photographs, self.identities)
        )

    @property
    def images(self) -> Keys:
        """What an export lists. Not the groups, since a patient's number could be guessed from its key."""
        return np.setdiff1d(np.concatenate([self.identities, self.photographs]), np.zeros(1, np.uint64))

    def listed_in(self, images: Keys) -> NDArray[np.bool_]:
        return np.isin(self.identities, images) | np.isin(self.photographs, images)

    def also_in(self, others: "Subjects") -> NDArray[np.bool_]:
        pairs = zip(self._each_kind, others._each_kind, strict=True)
        shared: NDArray[np.bool_] = np.any(
            [(own > 0) & np.isin(own, theirs) for own, theirs in pairs], axis=0
        )
        return shared

    @property
    def _each_kind(self) -> tuple[Keys, Keys, Keys]:
        return self.groups, self.photographs, self.identities


def _keys(names: Iterable[str]) -> Keys:
    return np.array([digest_of(os.fsencode(name)) if name else 0 for name in names], np.uint64)


def _patient(path: str) -> str:
    found = PATIENT.search(path)
    return f"{found[1].lower()} {found[2].lstrip('0')}" if found else ""


def _photograph(path: str, class_name: str) -> str:
    found = ROBOFLOW_COPY.fullmatch(os.path.basename(path))
    return f"{class_name}/{found[1]}" if found else ""
