"""Which of many vectors lie close together, in about linear time and memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph

from raysearch.data.images import Rows

Vectors = NDArray[np.float32]

ALL_PAIRS = 2500
"""Up to this many points, every pair is compared."""
LEAF, TREES = 256, 10
"""Otherwise only those that share a leaf of a random projection tree (Dasgupta and Freund, 2008)."""
CHUNK = 1024
LEAST = 1e-6
"""A sparse graph takes a distance of 0 for no edge."""


@dataclass(frozen=True)
class Points:
    """Vectors that are made when they are needed, since all together may not fit in memory."""

    count: int
    vectors: Callable[[Rows], Vectors]
    distances: Callable[[Rows], Vectors]
    """N×N, between these points."""


class Edges(NamedTuple):
    first: Rows
    second: Rows
    length: NDArray[np.float64]

    def where(self, chosen: NDArray[np.bool_] | Rows) -> "Edges":
        return Edges(self.first[chosen], self.second[chosen], self.length[chosen])


def chunks(count: int) -> list[Rows]:
    return np.array_split(np.arange(count), count // CHUNK + 1)


def components(count: int, first: Rows, second: Rows) -> Rows:
    """A number for each point, the same for points that a path of these edges joins."""
    graph = sparse.coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return np.asarray(csgraph.connected_components(graph, directed=False)[1], np.int64)


def spanning_forest(points: Points, longest: float) -> Edges:
    """The shortest edges that join all points which steps of up to `longest` can join, shortest first."""
    found = [Edges(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
    for leaf in _leaves(points):
        distances = points.distances(leaf)
        first, second = np.nonzero(np.triu(distances <= longest, 1))
        if len(first):
            edges = _shortest(len(leaf), Edges(first, second, np.maximum(distances[first, second], LEAST)))
            found.append(Edges(leaf[edges.first], leaf[edges.second], edges.length))
    edges = Edges(*map(np.concatenate, zip(*found, strict=True)))
    # A sparse graph would add up the lengths of an edge that several trees found.
    _, distinct = np.unique(edges.first * points.count + edges.second, return_index=True)
    edges = _shortest(points.count, edges.where(distinct))
    return edges.where(np.argsort(edges.length, kind="stable"))


def _shortest(count: int, edges: Edges) -> Edges:
    ends = (edges.first.astype(np.int32), edges.second.astype(np.int32))
    graph = sparse.csr_array((edges.length, ends), shape=(count, count))
    forest = csgraph.minimum_spanning_tree(graph).tocoo()
    first, second = np.sort([forest.row, forest.col], axis=0).astype(np.int64)
    return Edges(first, second, forest.data)


def _leaves(points: Points) -> Iterator[Rows]:
    """Each in ascending order."""
    every = np.arange(points.count)
    if points.count <= ALL_PAIRS:
        yield every
        return
    depth = int(np.ceil(np.log2(points.count / LEAF)))
    size = points.vectors(every[:1]).shape[1]
    directions = np.random.RandomState(0).randn(size, TREES * depth).astype(np.float32)
    projections = np.concatenate([points.vectors(rows) @ directions for rows in chunks(points.count)])
    for tree in np.split(projections.T, TREES):
        nodes = [every]
        for level in tree:
            ordered = (node[np.argsort(level[node], kind="stable")] for node in nodes)
            nodes = [half for node in ordered for half in np.array_split(node, 2)]
        yield from map(np.sort, nodes)
