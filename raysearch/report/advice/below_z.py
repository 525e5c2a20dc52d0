"""Advice on picks whose clean accuracy misses Z."""

from collections.abc import Iterator
from typing import Any

from raysearch.report import wording
from raysearch.report.advice.step import Step
from raysearch.report.advice.training import better_recipe, longer_command
from raysearch.report.commands import run_with, z_up_to
from raysearch.report.inputs import ReportData
from raysearch.spec import BASELINE
from raysearch.units import percent

FAR_BELOW = 0.05
"""If even the most accurate configuration misses Z by more than this, neither tuning nor Z is the remedy."""


def is_far_off(run: ReportData) -> bool:
    """Whether the overall pick is of no use, or far below Z."""
    best = run.winner
    if best is None:
        return False
    return bool(run.fault_of(best) or best.pick.clean_accuracy < run.minimum - FAR_BELOW)


def far_below_z(run: ReportData) -> Iterator[Step]:
    best = run.winner
    if best is None or best.pick.meets_minimum:
        yield from better_recipe(run, "The recipe falls far short even without augmentation.")
        return
    yield from better_recipe(run, f"{_shortfall(run, best.pick)} No augmentation is likely to close that.")
    if not run.fault_of(best):
        z = z_up_to(best.pick.clean_accuracy)
        text = f"Or, if {z} clean {run.noun} is enough, lower Z. The finished trials are kept."
        yield Step("accept_lower_z", text, run_with(run, "selection.min_clean_accuracy", z))


def just_below_z(run: ReportData) -> Iterator[Step]:
    below = [pick for pick in run.picks if not pick.meets_minimum]
    if len(below) < len(run.picks):  # A baseline below Z is no problem if something else is above it.
        below = [pick for pick in below if pick.family != BASELINE]
    if not below:
        return
    closest = max(below, key=lambda pick: pick.clean_accuracy)
    if closest.clean_accuracy < run.minimum - FAR_BELOW:
        return
    z = z_up_to(closest.clean_accuracy)
    text = (
        f"Nothing in {wording.listing(pick.family for pick in below)} reached Z. {_shortfall(run, closest)} "
        f"If {z} clean {run.noun} is enough, it qualifies."
    )
    yield Step("just_below_z", text, run_with(run, "selection.min_clean_accuracy", z))
    if longer := longer_command(run):
        text = (
            f"Or train for longer: augmentation tends to cost less {run.noun} then. Every model trains again."
        )
        yield Step("train_longer", text, longer)


def _shortfall(run: ReportData, pick: Any) -> str:
    gap = wording.gap(run.minimum - pick.clean_accuracy)
    return (
        f"The most accurate, {wording.short_name(pick)}, has {percent(pick.clean_accuracy)}: "
        f"{gap} below Z, which is {percent(run.minimum)}."
    )
