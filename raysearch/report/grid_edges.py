"""New values for an axis: beyond its end, or between two of its own."""

import math
from collections.abc import Iterator
from typing import Any, Literal

from raysearch.spec.space import Axis, Range, Space

End = Literal["low", "high"]
RIM = 0.1
"""The share of a range, at each end, that counts as its edge."""


def is_numeric(axis: Axis) -> bool:
    return len(axis.examples) > 1 and all(type(example) in (int, float) for example in axis.examples)


def between(space: Space, axis: Axis, value: float, towards: float) -> float | None:
    """A round value between `value` and its neighbour on the side of `towards`, if the setting has one."""
    side = [other for other in axis.examples if (other - value) * (towards - value) > 0]
    if axis.range or not side:
        return None
    low, high = sorted([value, min(side, key=lambda other: abs(other - value))])
    middle = math.sqrt(low * high) if high >= 5 * low > 0 else (low + high) / 2
    for rounded in (float(f"{middle:.2g}"), float(round(middle)), float(f"{middle:.4g}")):
        candidate = int(rounded) if rounded.is_integer() else rounded
        if low < candidate < high and space.accepts(axis, candidate):
            return candidate
    return None


def widen(space: Space, axis: Axis, value: Any, side: int) -> tuple[End, Any] | None:
    """The end that `value` is at, and the axis extended there. None if it is inside, or nothing lies beyond.

    `side` is the longer side of the images, in pixels.
    """
    if not is_numeric(axis):
        return None
    values = sorted(axis.examples)
    end = _end_of_range(axis.range, value) if axis.range else _end_of_list(values, value)
    if end is None:
        return None
    last, inner = values[:2] if end == "low" else (values[-1], values[-2])
    if end == "high" and axis.column.endswith("_width") and last >= 2 * side:
        return None  # The patch already covers the image from any centre.
    for beyond in _next_values(last, inner):
        if (beyond - last) * (last - inner) > 0 and space.accepts(axis, beyond):
            if axis.range:
                return end, axis.range.model_dump(exclude_defaults=True) | {end: beyond}
            return end, sorted([*values, beyond])
    return None


def _end_of_list(values: list[float], value: float) -> End | None:
    return "low" if value == values[0] else "high" if value == values[-1] else None


def _end_of_range(bounds: Range, value: float) -> End | None:
    low, high, at = (math.log(x) if bounds.log else x for x in (bounds.low, bounds.high, value))
    share = (at - low) / (high - low)
    return "low" if share <= RIM else "high" if share >= 1 - RIM else None


def _next_values(last: float, inner: float) -> Iterator[float]:
    """Round values past `last`, best first. The later ones are for whole numbers, and for a limit of 1."""
    step = 2 * last - inner
    if last >= 5 * inner > 0:  # The axis is spaced by ratios.
        step = 3 * last
    elif step <= 0:
        step = last / 2
    rounded = float(f"{step:.2g}")
    yield int(rounded) if rounded.is_integer() else rounded
    yield max(round(step), 1)
    yield 1
