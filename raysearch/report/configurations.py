"""From a row of a run's tables back to the configuration that it stands for."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from raysearch.spec import Configuration, Spec
from raysearch.spec.axes import Axis
from raysearch.spec.problems import SpecError
from raysearch.spec.space import Space


def configuration_of(row: Mapping[str, Any], spec: Spec, side: int) -> Configuration:
    """The configuration of the row's family that agrees best with it. `side` is the images' shorter one.

    Tables of earlier formats lack some columns and may word others differently, so the nearest will do.
    """
    space = spec.spaces[row["family"]]
    nearest = space.examples()[0].in_pixels(side)
    fewest = _differences(nearest, row, spec)
    for candidate in _candidates(space, row):
        if fewest == 0:
            break
        configuration = candidate.in_pixels(side)
        differences = _differences(configuration, row, spec)
        if differences < fewest:
            nearest = configuration
            fewest = differences
    return nearest


def _differences(configuration: Configuration, row: Mapping[str, Any], spec: Spec) -> int:
    cells = configuration.settings | {"label": spec.label(configuration)}
    return sum(row[column] != cell for column, cell in cells.items() if pd.notna(row.get(column)))


def _candidates(space: Space, row: Mapping[str, Any]) -> Iterator[Configuration]:
    for inherited, point in _points(space, row):
        try:
            yield inherited.at(point)
        except SpecError:  # Values that are valid alone need not be so together.
            continue


def _points(space: Space, row: Mapping[str, Any]) -> Iterator[tuple[Space, Sequence[Any]]]:
    """The points that the row's numbers allow, under each pick that a base family may have made."""
    spaces = [space]
    if space.base:
        spaces = [space.following(base, point) for base, point in _points(space.base, row)]
    values = [_values(axis, row.get(axis.column)) for axis in space.axes]
    return itertools.product(spaces, itertools.product(*values))


def _values(axis: Axis, cell: Any) -> Sequence[Any]:
    if pd.isna(cell) or isinstance(cell, str):
        return axis.examples
    if axis.range:
        return [int(cell) if axis.whole else float(cell)]
    return [choice for choice in axis.examples if choice == cell] or axis.examples
