"""Which settings each family should try next."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from raysearch.report import wording
from raysearch.report.commands import run_with
from raysearch.report.document import Item
from raysearch.report.grid_edges import between, is_numeric, widen
from raysearch.report.inputs import ReportData
from raysearch.selection.rule import TOLERANCE
from raysearch.spec.configuration import show
from raysearch.spec.space import Axis
from raysearch.spec.widths import is_share, pixels

NEAR = 0.01
"""A configuration that differs from the pick in several settings counts if it missed Z by at most this."""
MILDER_END = {"tau": "high", "from": "high"} | dict.fromkeys(
    ("sigma", "width", "gamma", "strength", "probability", "magnitude", "severity", "eps"), "low"
)
"""By the last word of a setting's column."""


def next_settings(run: ReportData) -> Iterator[Item]:
    for pick in run.picks:
        table = run.families[pick.family]
        own = table[table["config_id"] == pick.config_id].iloc[0]
        for axis in filter(is_numeric, (_in_pixels(run, axis) for axis in run.axes(pick.family))):
            if not pick.meets_minimum:
                yield from _milder(run, pick.family, axis)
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
