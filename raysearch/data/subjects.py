"""Which images show the same subject: one patient, one photograph or clip, or the very same pixels."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from raysearch.data.classes import plain
from raysearch.data.images import Files, Keys, Rows, digest_of
from raysearch.data.index import ImageIndex, Mask
from raysearch.data.near_copies import with_clips
from raysearch.data.neighbours import components
from raysearch.spec.data import BUILT_IN_DATA, Data

ROBOFLOW_COPY = re.compile(r"(.+)\.rf\.[0-9A-Za-z]{8,}\.\w+")
"""How Roboflow names the augmented copies of a photograph: `IMG_1_jpg.rf.HASH.jpg`."""

PATIENT = re.compile(r"(?<![a-z])(patient|subject|person(?=\d+[-_/]))[-_ ]?(?:id[-_ ]?)?(\d+)", re.IGNORECASE)
"""In the name of a file or a folder: `patient_12/3.png`, or `person12_virus_3.png`."""

CLIP = re.compile(
    r"(.*(?<![a-z])(?:video|vid|clip)[-_ ]?\d+)[-_/ .].*\d|(.*)(?<![a-z])frame[-_ ]?\d", re.IGNORECASE
)
"""Matches the start of a frame's path: `video_3/12.png`, or `beach_frame12.png`."""


def with_named_clips(index: ImageIndex, rows: Rows, sets: Rows) -> Rows:
    """The rows' sets of near copies, joined by the clips that their paths name."""
    if not isinstance(index.images, Files):
        return sets
    paths = [os.fsdecode(name) for name in index.images.names[rows]]
    # A detector's paths are whole, and the folder that they all lie in names no clip.
    start = len(os.path.commonpath(paths)) if all(map(os.path.isabs, paths)) else 0
    matches = [CLIP.match(path[start:]) for path in paths]
    clips = _keys((found[1] or found[2]) if found else "" for found in matches)
    # Each split's classes count by themselves, or `test/cat/frame_1.png` would make `test/cat` a clip.
    classes = index.labels.copy()
    for number, split in enumerate((index.source_splits or index.splits).values()):
        classes[split] += number * len(index.classes)
    return with_clips(sets, clips, classes[rows])


def has_fixed_splits(settings: Data) -> bool:
    """A published data set keeps the splits that published figures were measured on."""
    return settings.source in (*BUILT_IN_DATA, "coco") or not settings.conventions.keeps_subjects_together


def finds_copies(settings: Data, *, shifted: bool = False) -> bool:
    """Whether near copies are looked for in the source, or in the shifted sets."""
    if settings.group_by is False or not settings.conventions.keeps_subjects_together:
        return False
    return shifted or not has_fixed_splits(settings)


@dataclass(frozen=True)
class Subjects:
    """Some images' keys. Two images show the same subject if they have any in common."""

    groups: Keys
    photographs: Keys
    identities: Keys
    copies: Keys
    """The number of each image's set of near copies. Only numbers from one search can be compared."""

    @classmethod
    def of(cls, index: ImageIndex, rows: Rows, identities: Keys, settings: Data) -> "Subjects":
        files = index.images if isinstance(index.images, Files) else None
        reads_names = settings.group_by is not False and settings.conventions.keeps_subjects_together
        names = (
            [os.fsdecode(name) for name in files.names[rows]] if files and reads_names else [""] * len(rows)
        )
        if index.groups is not None:
            groups = _keys(map(plain, index.group_names))[index.groups[rows]]
        else:
            groups = _keys(map(_patient, names))
        # Each class folder may have had its own 1.jpg. A detector's image belongs to no one class.
        classes = index.class_names(index.labels[rows]) if index.has_one_class_each else [""] * len(rows)
        return cls(groups, _keys(map(_photograph, names, classes)), identities, np.zeros_like(identities))

    def with_copies(self, sets: Rows) -> "Subjects":
        return replace(self, copies=sets.astype(np.uint64))

    def without_copies(self) -> "Subjects":
        return replace(self, copies=np.zeros_like(self.copies))

    @classmethod
    def joined(cls, *parts: "Subjects") -> "Subjects":
        return cls(*(np.concatenate(keys) for keys in zip(*(part._each_kind for part in parts), strict=True)))

    def __getitem__(self, chosen: Rows | Mask) -> "Subjects":
        return Subjects(*(keys[chosen] for keys in self._each_kind))

    @property
    def named_keys(self) -> Keys:
        """One for each image: that of the widest subject which its names give, or else its identity."""
        return np.where(
            self.groups > 0, self.groups, np.where(self.photographs > 0, self.photographs, self.identities)
        )

    def keys(self, fixed: Mask | None = None) -> Keys:
        """One for each image, the same for all of a subject. Near copies take the least of their keys.

        Images in a group, and those that are `fixed`, keep their named key and pass it on to their copies.
        So one blank scan that many patients have does not make them one subject.
        """
        named = self.named_keys
        copied = np.flatnonzero(self.copies)
        if not len(copied):
            return named
        is_fixed = self.groups > 0
        if fixed is not None:
            is_fixed |= np.isin(named, named[fixed])
        free = np.flatnonzero(~is_fixed)
        linked = np.concatenate([copied, free])
        linked_to = np.concatenate(
            [copied[_first_alike(self.copies[copied])], free[_first_alike(named[free])]]
        )
        subject = components(len(named), linked, linked_to)
        order = np.lexsort((named, ~is_fixed, subject))
        _, starts = np.unique(subject[order], return_index=True)
        return np.where(is_fixed, named, named[order[starts]][subject])

    @property
    def images(self) -> Keys:
        """What an export lists. Not the groups, since a patient's number could be guessed from its key."""
        return np.setdiff1d(np.concatenate([self.identities, self.photographs]), np.zeros(1, np.uint64))

    def listed_in(self, images: Keys) -> Mask:
        return np.isin(self.identities, images) | np.isin(self.photographs, images)

    def also_in(self, others: "Subjects") -> Mask:
        pairs = zip(self._each_kind, others._each_kind, strict=True)
        shared: Mask = np.any([(ours > 0) & np.isin(ours, theirs) for ours, theirs in pairs], axis=0)
        return shared

    @property
    def _each_kind(self) -> tuple[Keys, Keys, Keys, Keys]:
        return self.groups, self.photographs, self.identities, self.copies


def _first_alike(keys: Keys) -> Rows:
    """For each key, the first position that has it."""
    _, first, number = np.unique(keys, return_index=True, return_inverse=True)
    return first[number]


def _keys(names: Iterable[str]) -> Keys:
    return np.array([digest_of(os.fsencode(name)) if name else 0 for name in names], np.uint64)


def _patient(path: str) -> str:
    found = PATIENT.search(path)
    return f"{found[1].lower()} {found[2].lstrip('0')}" if found else ""


def _photograph(path: str, class_name: str) -> str:
    found = ROBOFLOW_COPY.fullmatch(os.path.basename(path))
    return f"{class_name}/{found[1]}" if found else ""
