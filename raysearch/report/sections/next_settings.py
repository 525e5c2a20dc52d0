"""Which settings each family should try next: beyond an axis's end, or between two of its values."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

import pandas as pd

from raysearch.report import wording
from raysearch.report.document import Item
from raysearch.report.inputs import ReportData, run_with
from raysearch.selection.rule import TOLERANCE
from raysearch.spec import BASELINE
from raysearch.spec.configuration import show
from raysearch.spec.space import Axis, Range, Space
from raysearch.spec.values import is_share, pixels

NEAR = 0.01
"""A configuration that differs from the pick in several settings counts if it missed Z by at most this."""
MILDER_END = {"tau": "high", "from": "high"} | dict.fromkeys(
    ("sigma", "width", "gamma", "strength", "probability", "magnitude", "severity", "eps"), "low"
)
"""By the last word of a setting's column."""
End = Literal["low", "high"]
RIM = 0.1
"""The share of a range, at each end, that counts as its edge."""


def next_settings(run: ReportData) -> Iterator[Item]:
    for pick in run.picks:
        table = run.families[pick.family]
        own = table[table["config_id"] == pick.config_id].iloc[0]
        for axis in filter(is_numeric, (_in_pixels(run, axis) for axis in run.axes(pick.family))):
            if not pick.meets_minimum:
                # Milder augmentation only comes nearer to the baseline.
                yield from _milder(run, pick.family, axis) if run.reaches_z(BASELINE) else ()
            elif (miss := _near_miss(run, own, axis)) is not None:
                yield from _halfway(run, own, miss, axis)
            elif wider := _widen(run, pick.family, axis, own[axis.column]):
                text = (
                    f"The pick of {pick.family} is at the {wider[0]} end of {wording.setting(axis.column)}."
                )
                yield Item(f"{text} A better setting may lie beyond.", run_with(run, axis.key, wider[1]))


def _in_pixels(run: ReportData, axis: Axis) -> Axis:
    """Widths as the tables have them. A share and its pixels are the same configuration."""
    if not axis.choices or not axis.column.endswith("_width"):
        return axis
    side = min(run.manifest.data.shape[1:])
    widths = (pixels(width, side) if is_share(width) else width for width in axis.choices)
    return replace(axis, choices=tuple(dict.fromkeys(widths)))


def _widen(run: ReportData, family: str, axis: Axis, value: Any) -> tuple[str, Any] | None:
    return widen(run.spec.spaces[family], axis, value, side=max(run.manifest.data.shape[1:]))


def _milder(run: ReportData, family: str, axis: Axis) -> Iterator[Item]:
    if end := MILDER_END.get(axis.column.rpartition("_")[2]):
        mildest = min(axis.examples) if end == "low" else max(axis.examples)
        if wider := _widen(run, family, axis, mildest):
            text = f"All of {family} is below Z. A {end}er {wording.setting(axis.column)} is milder."
            yield Item(text, run_with(run, axis.key, wider[1]))


def _near_miss(run: ReportData, pick: pd.Series, axis: Axis) -> pd.Series | None:
    """The most accurate configuration that lies along this axis, and would have won but for Z."""
    table = run.families[pick["family"]]
    misses = table[
        (table["outcome"] == "below_minimum")
        & (table[run.ranked_by] > pick[run.ranked_by] + TOLERANCE)
        & (table[axis.column] != pick[axis.column])
    ]
    others = list({other.column for other in run.axes(pick["family"])} - {axis.column})
    in_line = ((misses[others] == pick[others]) | (misses[others].isna() & pick[others].isna())).all(axis=1)
    misses = misses[in_line | (misses["clean_accuracy"] >= run.minimum - NEAR)]
    return misses.loc[misses["clean_accuracy"].idxmax()] if len(misses) else None


def _halfway(run: ReportData, pick: pd.Series, miss: pd.Series, axis: Axis) -> Iterator[Item]:
    family = pick["family"]
    value = between(run.spec.spaces[family], axis, float(pick[axis.column]), float(miss[axis.column]))
    if value is not None:
        text = (
            f"{wording.name(miss)} is more robust than its family's pick, but "
            f"{wording.gap(run.minimum - miss['clean_accuracy'])} below Z. "
            f"Try {wording.setting(axis.column)} {show(value)}, which lies between them."
        )
        yield Item(text, run_with(run, axis.key, sorted([*axis.examples, value])))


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
