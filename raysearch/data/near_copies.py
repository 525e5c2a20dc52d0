"""Which images are near copies: a photograph that was resized or saved again, or the frames of a clip."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from raysearch.data import cache
from raysearch.data.images import Keys, Rows
from raysearch.data.index import Mask
from raysearch.data.neighbours import ALL_PAIRS, Edges, components, spanning_forest
from raysearch.data.thumbnails import (
    Thumbnails,
    aligned_distances,
    sketch_points,
    sketches_of,
    thumbnail_points,
)

NEAR = 0.05
"""A photograph is within 0.015 of its copy at half the size, and within 0.04 of a frame that moved by 1%."""
NEAR_BY_SKETCH = 0.1
"""Sketches are coarse, so this leaves three standard deviations of room for a copy at 0.04."""
SAME = 0.015
"""Images that are merely alike by nature, such as the ones of MNIST, form no long chain of such steps."""
ALIGNED = 0.03
"""Frames that moved by a few percent are this close once the movement is undone."""
ALIGNED_IN_CLIP, CLIP_FRAMES = 0.08, 5
"""Two photographs of one object can be this close by chance, but a run of so many is a clip."""
ALIKE = 0.25
"""Images that steps of up to this distance join, and that fill most of a class, are alike by nature."""
GAP = 3
"""Among those, copies must be this many times closer to each other than to any other image."""
NOISE = 0.001
"""Smaller distances than this say no more than it does."""
FEW = 10
"""So many near copies may be most of a small class."""


@dataclass(frozen=True)
class NearCopies:
    """What was found, with one value for each image."""

    sets: Rows
    """The same number, from 1, for images that are near copies of each other. 0 for an image with none."""
    too_many: Mask
    """Whether it is as close to others as resized copies are, but with them would be most of its class."""


def near_copies(thumbnails: Thumbnails, identities: Keys, labels: Rows) -> NearCopies:
    """The images' order changes nothing, and those with the very same pixels count once."""
    order = np.lexsort((labels, identities))
    distinct, first = np.unique(identities[order], return_index=True)
    rows = order[first]
    thumbnails = thumbnails[rows]

    def search() -> NDArray[np.float64]:
        return np.stack(spanning_forest(thumbnail_points(thumbnails), ALIKE))

    if len(rows) > ALL_PAIRS:
        forest = cache.remembered(cache.key_of("near copies", distinct, ALIKE), search)
    else:
        forest = search()
    edges = Edges(forest[0].astype(np.int64), forest[1].astype(np.int64), forest[2])
    found = _copies_among(edges, labels[rows], thumbnails)
    number = np.searchsorted(distinct, identities)
    return NearCopies(found.sets[number], found.too_many[number])


def sketched_copies(thumbnails: Thumbnails, labels: Rows, sketches: Keys) -> Mask:
    """Whether each image is a near copy of one of which only a sketch is known. `sketches` is N×4."""
    points = sketch_points(np.concatenate([sketches_of(thumbnails), sketches]))
    unknown = np.full(len(sketches), labels.max() + 1)
    sets = _copies_among(spanning_forest(points, ALIKE), np.concatenate([labels, unknown])).sets
    of_images, of_sketches = np.split(sets, [len(labels)])
    return np.asarray((of_images > 0) & np.isin(of_images, of_sketches))


def _copies_among(edges: Edges, labels: Rows, thumbnails: Thumbnails | None = None) -> NearCopies:
    """Without `thumbnails`, the edges' lengths are those between sketches."""
    count = len(labels)
    limits = _limits(labels)
    near = NEAR_BY_SKETCH if thumbnails is None else NEAR
    among_alike = _over_limit(edges, labels, limits)[edges.first]
    kept = (edges.length <= near) & ~among_alike
    if thumbnails is not None:
        moved = ~kept & ~among_alike
        aligned = np.full(len(kept), np.inf)
        aligned[moved] = aligned_distances(thumbnails, edges.first[moved], edges.second[moved])
        in_step = kept | (aligned <= ALIGNED_IN_CLIP)
        clips = components(count, edges.first[in_step], edges.second[in_step])
        is_in_clip = np.bincount(clips)[clips[edges.first]] >= CLIP_FRAMES
        kept |= (aligned <= ALIGNED) | (in_step & is_in_clip)
    kept[np.flatnonzero(among_alike)[_standing_out(edges.where(among_alike), labels, limits)]] = True
    sets = components(count, edges.first[kept], edges.second[kept])
    too_many = _over_limit(edges.where(edges.length <= SAME), labels, limits)
    return NearCopies(_numbered(sets), too_many)


def with_clips(sets: Rows, clips: Keys, labels: Rows) -> Rows:
    """The sets, joined by the images' clips. A clip that is most of a class says nothing, and 0 is none."""
    _, first, clip = np.unique(clips, return_index=True, return_inverse=True)
    frames = np.flatnonzero(clips)
    edges = Edges(frames, first[clip[frames]], np.zeros(len(frames)))
    edges = edges.where(~_over_limit(edges, labels, _limits(labels))[frames])
    _, first, number = np.unique(sets, return_index=True, return_inverse=True)
    copied = np.flatnonzero(sets)
    joined = components(
        len(sets), np.append(edges.first, copied), np.append(edges.second, first[number[copied]])
    )
    return _numbered(joined)


def _limits(labels: Rows) -> Rows:
    """For each class, how many of its images may be copies of each other: half, or all but one of a few."""
    sizes = np.bincount(labels)
    return np.maximum(sizes // 2, np.clip(sizes - 1, 1, FEW))


def _numbered(joined: Rows) -> Rows:
    """From the numbers of components to those of `NearCopies.sets`."""
    return np.where(np.bincount(joined)[joined] > 1, joined + 1, 0)


def _over_limit(edges: Edges, labels: Rows, limits: Rows) -> Mask:
    """Whether the edges join each image to more of some class than its limit."""
    joined = components(len(labels), edges.first, edges.second)
    (component, label), counts = np.unique([joined, labels], axis=1, return_counts=True)
    return np.isin(joined, component[counts > limits[label]])


@dataclass
class _Cluster:
    members: list[int]
    classes: Counter[int]
    longest: float = 0.0
    is_too_large: bool = False
    undecided: list[int] = field(default_factory=list)
    """Its edges that are not yet known to join copies."""


def _standing_out(edges: Edges, labels: Rows, limits: Rows) -> list[int]:
    """The edges of those single-linkage clusters that a gap parts from the rest. Give the shortest first."""
    points = np.union1d(edges.first, edges.second).tolist()
    cluster_of = {point: _Cluster([point], Counter([int(labels[point])])) for point in points}
    kept: list[int] = []
    for edge, (first, second, length) in enumerate(zip(*(part.tolist() for part in edges), strict=True)):
        small, large = sorted((cluster_of[first], cluster_of[second]), key=lambda side: len(side.members))
        for side in (small, large):
            stands_out = side.longest <= NEAR and length >= GAP * max(side.longest, NOISE)
            if stands_out and not side.is_too_large:
                kept += side.undecided
                side.undecided = []
        large.members += small.members
        large.classes.update(small.classes)
        large.undecided += [*small.undecided, edge]
        large.longest = length
        large.is_too_large |= any(large.classes[label] > limits[label] for label in small.classes)
        cluster_of.update(dict.fromkeys(small.members, large))
    return kept
