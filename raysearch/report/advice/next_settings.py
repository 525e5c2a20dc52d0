"""Which settings each family should try next: beyond an axis's end, or between two of its values."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from raysearch.report import wording
from raysearch.report.advice.axes import Widened, between, is_numeric, widen
from raysearch.report.advice.step import Step
from raysearch.report.commands import run_with
from raysearch.report.inputs import ReportData
from raysearch.selection.rule import TOLERANCE
from raysearch.spec import BASELINE
from raysearch.spec.axes import Axis
from raysearch.spec.configuration import show
from raysearch.spec.values import is_share, pixels

NEAR = 0.01
"""A configuration that differs from the pick in several settings counts if it missed Z by at most this."""
MILDER_END = {"tau": "high", "from": "high"} | dict.fromkeys(
    ("sigma", "width", "gamma", "strength", "probability", "magnitude", "severity", "eps"), "low"
)
"""By the last word of a setting's column."""


def next_settings(run: ReportData) -> Iterator[Step]:
    for pick in run.picks:
        table = run.families[pick.family]
        pick_row = table[table["config_id"] == pick.config_id].iloc[0]
        axes = [_in_pixels(run, axis) for axis in run.axes(pick.family)]
        for axis in filter(is_numeric, axes):
            if not pick.meets_minimum:
                yield from _milder(run, pick.family, axis)
            elif (miss := _near_miss(run, pick_row, axis)) is not None:
                yield from _halfway(run, pick_row, miss, axis)
            else:
                yield from _beyond(run, pick_row, axis)


def _in_pixels(run: ReportData, axis: Axis) -> Axis:
    """Widths as the tables have them. A share and its pixels are the same configuration."""
    if not axis.choices or not axis.column.endswith("_width"):
        return axis
    side = min(run.manifest.data.shape[1:])
    widths = (pixels(width, side) if is_share(width) else width for width in axis.choices)
    return replace(axis, choices=tuple(dict.fromkeys(widths)))


def _widen(run: ReportData, family: str, axis: Axis, value: Any) -> Widened | None:
    return widen(run.spec.spaces[family], axis, value, side=max(run.manifest.data.shape[1:]))


def _milder(run: ReportData, family: str, axis: Axis) -> Iterator[Step]:
    if not run.reaches_z(BASELINE):  # Milder augmentation only comes nearer to the baseline.
        return
    end = MILDER_END.get(axis.column.rpartition("_")[2])
    if end is None:
        return
    mildest = min(axis.examples) if end == "low" else max(axis.examples)
    if wider := _widen(run, family, axis, mildest):
        text = f"All of {family} is below Z. A {end}er {wording.setting(axis.column)} is milder."
        yield Step("milder_setting", text, run_with(run, axis.key, wider.values))


def _near_miss(run: ReportData, pick: pd.Series, axis: Axis) -> pd.Series | None:
    """The most accurate configuration that lies along this axis, and would have won but for Z."""
    table = run.families[pick["family"]]
    is_more_robust = table[run.metric.column] > pick[run.metric.column] + TOLERANCE
    differs_here = table[axis.column] != pick[axis.column]
    misses = table[(table["outcome"] == "below_minimum") & is_more_robust & differs_here]

    other_columns = list({other.column for other in run.axes(pick["family"])} - {axis.column})
    are_equal = misses[other_columns] == pick[other_columns]
    are_both_unset = misses[other_columns].isna() & pick[other_columns].isna()
    differs_only_here = (are_equal | are_both_unset).all(axis=1)
    misses = misses[differs_only_here | (misses["clean_accuracy"] >= run.minimum - NEAR)]
    if misses.empty:
        return None
    return misses.loc[misses["clean_accuracy"].idxmax()]


def _halfway(run: ReportData, pick: pd.Series, miss: pd.Series, axis: Axis) -> Iterator[Step]:
    space = run.spec.spaces[pick["family"]]
    value = between(space, axis, float(pick[axis.column]), float(miss[axis.column]))
    if value is not None:
        text = (
            f"{wording.name(miss)} is more robust than its family's pick, but "
            f"{wording.gap(run.minimum - miss['clean_accuracy'])} below Z. "
            f"Try {wording.setting(axis.column)} {show(value)}, which lies between them."
        )
        yield Step("setting_between", text, run_with(run, axis.key, sorted([*axis.examples, value])))


def _beyond(run: ReportData, pick: pd.Series, axis: Axis) -> Iterator[Step]:
    family = pick["family"]
    if wider := _widen(run, family, axis, pick[axis.column]):
        text = (
            f"The pick of {family} is at the {wider.end} end of {wording.setting(axis.column)}. "
            "A better setting may lie beyond."
        )
        yield Step("setting_beyond", text, run_with(run, axis.key, wider.values))
