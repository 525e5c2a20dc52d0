"""Round, valid values that an axis of a family does not have yet."""

import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from raysearch.spec.axes import Axis, Range
from raysearch.spec.space import Space

End = Literal["low", "high"]
EDGE = 0.1
"""The share of a range, at each end, that counts as that end."""
BY_RATIOS = 5
"""Where a value is so many times its neighbour, the axis is taken to be spaced by ratios."""


class Widened(NamedTuple):
    end: End
    values: Any
    """The whole axis, as a spec gives it: a list, or the mapping of a range."""


def is_numeric(axis: Axis) -> bool:
    return len(axis.examples) > 1 and all(type(example) in (int, float) for example in axis.examples)


def between(space: Space, axis: Axis, value: float, towards: float) -> float | None:
    """A round value between `value` and its neighbour on the side of `towards`, if the setting has one."""
    on_that_side = [other for other in axis.examples if (other - value) * (towards - value) > 0]
    if axis.range or not on_that_side:
        return None
    neighbour = min(on_that_side, key=lambda other: abs(other - value))
    low, high = sorted([value, neighbour])
    is_by_ratios = low > 0 and high >= BY_RATIOS * low
    middle = math.sqrt(low * high) if is_by_ratios else (low + high) / 2
    for candidate in (_rounded(middle, digits=2), round(middle), _rounded(middle, digits=4)):
        if low < candidate < high and space.accepts(axis, candidate):
            return candidate
    return None


def widen(space: Space, axis: Axis, value: Any, side: int) -> Widened | None:
    """The axis extended at the end that `value` is at. None if it is inside, or nothing lies beyond.

    `side` is the longer side of the images, in pixels.
    """
    if not is_numeric(axis):
        return None
    values = sorted(axis.examples)
    end = _end_of_range(axis.range, value) if axis.range else _end_of_list(values, value)
    if end is None:
        return None
    from_that_end = values if end == "low" else values[::-1]
    last, inner = from_that_end[:2]
    if end == "high" and axis.column.endswith("_width") and last >= 2 * side:
        return None  # The patch already covers the image from any centre.
    for beyond in _next_values(last, inner):
        goes_outward = (beyond - last) * (last - inner) > 0
        if not goes_outward or not space.accepts(axis, beyond):
            continue
        if axis.range:
            return Widened(end, axis.range.model_dump(exclude_defaults=True) | {end: beyond})
        return Widened(end, sorted([*values, beyond]))
    return None


def _end_of_list(values: list[float], value: float) -> End | None:
    if value == values[0]:
        return "low"
    if value == values[-1]:
        return "high"
    return None


def _end_of_range(bounds: Range, value: float) -> End | None:
    scale = math.log if bounds.log else float
    share = (scale(value) - scale(bounds.low)) / (scale(bounds.high) - scale(bounds.low))
    if share <= EDGE:
        return "low"
    if share >= 1 - EDGE:
        return "high"
    return None


def _next_values(last: float, inner: float) -> Iterator[float]:
    """Round values past `last`, best first. The later ones are for whole numbers, and for a limit of 1."""
    following = 2 * last - inner
    if inner > 0 and last >= BY_RATIOS * inner:
        following = 3 * last
    elif following <= 0:
        following = last / 2
    yield _rounded(following, digits=2)
    yield max(round(following), 1)
    yield 1


def _rounded(value: float, digits: int) -> float:
    """To so many significant digits. A whole number is an `int`, as some settings need."""
    rounded = float(f"{value:.{digits}g}")
    return int(rounded) if rounded.is_integer() else rounded
