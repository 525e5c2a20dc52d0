"""What to try next, each with the arguments that do it."""

import math
import shlex
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

import numpy as np

from raysearch.report import wording
from raysearch.report.document import Bullets, Item, Paragraph, Section
from raysearch.report.grid_edges import widen
from raysearch.report.inputs import ReportData
from raysearch.report.verdict import CLEAR
from raysearch.selection.rule import TOLERANCE
from raysearch.spec import BASELINE
from raysearch.spec.configuration import show
from raysearch.spec.values import read_number
from raysearch.statistics.outcomes import read_classes

ONE_CLASS = 0.9
"""The share of answers in one class that counts as answering only that class."""
UNEVEN = 1.25
"""Classes are uneven when the largest is this many times the smallest."""
SMALL_SEARCH = 8
"""Up to this many configurations, more seeds for all cost about as much as confirming the leaders."""


def advice(run: ReportData) -> Section:
    items = [
        item for rule in (_failures, _out_of_reach, _one_class, _close_call, _edges) for item in rule(run)
    ]
    if not items:
        return Section("What to try next", [])
    how = "Add the arguments to the command that made this run. It trains only what is new."
    return Section("What to try next", [Bullets(items), Paragraph(how, minor=True)])


def _set(key: str, value: Any) -> str:
    return f"--set {shlex.quote(f'{key}={_yaml(value)}')}"


def _yaml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{name}: {_yaml(item)}' for name, item in value.items())}}}"
    # A rounded value would be another configuration, and train again.
    return repr(value) if isinstance(value, float) and read_number(show(value)) != value else show(value)


def _failures(run: ReportData) -> Iterator[Item]:
    trials = run.tables["trials"].drop_duplicates("trial_id")
    if failed := int((trials["status"] == "failed").sum()):
        yield Item(f"{wording.count(failed, 'trial')} failed. Fix the cause given below, and run again.")
    diverged = [family for family, table in run.families.items() if (table["outcome"] == "diverged").all()]
    if diverged:
        text = f"Every configuration of {wording.listing(diverged)} diverged. Try a lower learning rate."
        lower = _set("train.lr", float(f"{run.spec.train.lr / 3:.1g}"))
        yield Item(text, lower if _shared(run, "lr") else "")


def _shared(run: ReportData, setting: str) -> bool:
    """Whether changing this setting of `train` changes it for every family."""
    return all(setting not in (family.get("train") or {}) for family in run.spec.families.values())


def _out_of_reach(run: ReportData) -> Iterator[Item]:
    short = [pick for pick in run.picks if not pick.meets_minimum]
    if len(short) < len(run.picks):  # A baseline below Z is no problem if something else is above it.
        short = [pick for pick in short if pick.family != BASELINE]
    if not short:
        return
    closest = max(short, key=lambda pick: pick.clean_accuracy)
    z = f"{math.floor((closest.clean_accuracy + TOLERANCE) * 1000) / 10:g}%"
    text = f"Nothing in {wording.listing(pick.family for pick in short)} reached Z."
    text += f" If {z} clean accuracy is enough, {wording.name(closest)} qualifies."
    yield Item(text, _set("selection.min_clean_accuracy", z))
    if run.spec.train.schedule != "step" and _shared(run, "epochs"):
        text = "Or train for longer: augmentation tends to cost less accuracy then. Every model trains again."
        yield Item(text, _set("train.epochs", 2 * run.spec.train.epochs))


def collapsed(run: ReportData) -> str:
    """A sentence on the picks that answer one class under noise, if any do."""
    gaussian = run.tables["gaussian"]
    rows = gaussian[
        (gaussian["split"] == run.spec.selection.split) & (gaussian["top_class_share"] >= ONE_CLASS)
    ]
    sigmas = {model.family: model.rows(rows)["sigma"] for model in run.models if model.pick}
    found = [f"{family} (from σ {own.min():g})" for family, own in sigmas.items() if len(own)]
    share = wording.percent(ONE_CLASS, 0)
    return (
        f"Under noise, {wording.listing(found)} answered one class for {share} of images or more."
        if found
        else ""
    )


def uneven(run: ReportData) -> bool:
    sizes = np.unique(read_classes(run.tables["labels"], run.spec.selection.split), return_counts=True)[1]
    return bool(len(sizes) and sizes.max() >= UNEVEN * sizes.min())


def _one_class(run: ReportData) -> Iterator[Item]:
    if run.spec.selection.accuracy == "overall" and (found := collapsed(run)) and uneven(run):
        text = (
            f"{found} The classes are uneven, so that can pass for robustness. Score the mean over classes."
        )
        yield Item(text, _set("selection.accuracy", "balanced"))


def _close_call(run: ReportData) -> Iterator[Item]:
    close = [pick for pick in run.picks if pick.win_probability < CLEAR]
    where = [f"{wording.chance(pick.win_probability)} in {pick.family}" for pick in close]
    if run.winner and run.winner.pick.overall_probability < min(CLEAR, run.winner.pick.win_probability):
        close.append(run.winner.pick)
        where.append(f"{wording.chance(run.winner.pick.overall_probability)} overall")
    if not close:
        return
    have, confirm = run.spec.seeds, run.spec.search.confirm
    seeds = min(max(pick.seeds for pick in close) + 2, 100)
    text = f"The pick is close to a tie: its chance is only {wording.listing(where)}."
    limit = f"They cannot remove the noise of a small {run.spec.selection.split} set."
    if confirm or len(run.configurations) > SMALL_SEARCH:
        command = _set("search.confirm", {"top": confirm.top if confirm else 3, "seeds": seeds})
        yield Item(f"{text} More seeds for the leaders may settle it. {limit}", command)
    else:
        more = islice((seed for seed in count() if seed not in have), 2)
        yield Item(f"{text} More seeds may settle it. {limit}", _set("seeds", [*have, *more]))


def _edges(run: ReportData) -> Iterator[Item]:
    for pick in run.picks:
        space, table = run.spec.spaces[pick.family], run.families[pick.family]
        for axis in run.axes(pick.family):
            value = table.loc[table["config_id"] == pick.config_id, axis.column].iloc[0]
            if wider := widen(space, axis, value, side=max(run.manifest.data.shape[1:])):
                end, values = wider
                text = f"The pick of {pick.family} is at the {end} end of {wording.setting(axis.column)}."
                yield Item(f"{text} A better setting may lie beyond.", _set(axis.key, values))
