"""The test-set measures that the report compares its models on."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from raysearch.report import wording
from raysearch.report.document import TableCell
from raysearch.report.inputs import ReportData
from raysearch.selection.estimates import Estimate, Interval, estimate_accuracies, estimate_mce
from raysearch.selection.outcomes import read_classes, read_groups
from raysearch.spec import BASELINE
from raysearch.units import percent


@dataclass(frozen=True)
class Measure:
    """One test-set figure, such as clean accuracy, for every compared model."""

    title: str
    subject: str
    """Its name inside a sentence."""
    estimates: list[Estimate]
    """One for each of `ReportData.models`, over its seeds."""
    shipped: list[Interval]
    """For each of them, the figure of the one trial that would ship."""
    meaning: str = ""
    """Its definition, to follow `is`."""
    is_error: bool = False
    """True for mCE: a ratio, of which less is better."""
    warnings: dict[int, str] = field(default_factory=dict)
    """What must be said of it, by a model's position."""
    outcomes: pd.DataFrame | None = None
    """The rows that an accuracy was read from, of every tested model."""
    classes: NDArray[np.int64] | None = None
    groups: NDArray[np.int64] | None = None
    column: str = ""
    """Its name in the JSON."""

    def compared(self, models: list[list[str]], seeds: Mapping[str, int]) -> list[Estimate]:
        """For any tested models, each given as its trial ids, with their differences from the first."""
        return estimate_accuracies({"": self.outcomes}, models, 0, self.classes, seeds, self.groups)[""]

    def gain(self, position: int) -> Interval:
        """On the anchor. Above 0 is better."""
        change = self.estimates[position].change
        return Interval(-change.value, -change.high, -change.low) if self.is_error else change

    def write(self, value: float) -> str:
        return wording.ratio(value) if self.is_error else percent(value)

    def warning(self, position: int) -> str:
        return self.warnings.get(position, "") if self.known(position) else ""

    def known(self, position: int) -> bool:
        return bool(pd.notna(self.estimates[position].own.value))

    def cell(self, position: int) -> TableCell:
        estimate = self.estimates[position]
        notes = [wording.span(estimate.own, self.write), "" if self.is_error else _change(estimate.change)]
        return TableCell(self.write(estimate.own.value), list(filter(None, notes)), self.warning(position))


def _change(change: Interval) -> str:
    if pd.isna(change.value):
        return ""
    ends = f" ({wording.span(change, wording.points)})" if change.low < change.high else ""
    return f"Δ {wording.points(change.value)}{ends}"


@dataclass(frozen=True)
class Measures:
    """Only measures that some model has."""

    accuracy: dict[str, Measure]
    """By their column of `summary`."""
    attacks: list[Measure]
    """AutoAttack first, then by rising budget."""
    metric: str = ""
    """What the user asked to rank by."""

    def of(self, *columns: str) -> list[Measure]:
        return [self.accuracy[column] for column in columns if column in self.accuracy]

    @property
    def selected(self) -> list[Measure]:
        """What stands for the selection metric on the test images."""
        if self.metric == "pgd":
            return self.attacks
        if self.metric == "shifted":
            return self.of("shifted_accuracy")
        if self.metric == "corruptions":
            return self.of("corruption_accuracy") or self.of("test_gaussian_accuracy")
        return self.of("test_gaussian_accuracy")

    @property
    def deciding(self) -> list[Measure]:
        """What a gain may show in."""
        return distinct([*self.selected, *self.of("corruption_accuracy")])

    @property
    def shown(self) -> list[Measure]:
        """In the verdict: the user's own metric, corruptions, and clean accuracy."""
        return distinct([*self.selected[:1], *self.of("corruption_accuracy", "test_accuracy")])

    @property
    def every(self) -> list[Measure]:
        return distinct([*self.shown, *self.accuracy.values(), *self.attacks])


def distinct(measures: list[Measure]) -> list[Measure]:
    return list({measure.column: measure for measure in measures}.values())


def measure(run: ReportData) -> Measures:
    """Each compared model's test figures, with their intervals."""
    outcomes = run.tables["outcomes"]
    outcomes = outcomes[outcomes["trial_id"].isin(run.tables["summary"]["trial_id"])]
    test = outcomes[outcomes["split"] == "test"]
    if test.empty or not any(model.evaluated for model in run.models):
        return Measures({}, [])
    clean, noisy, corrupted = (test[test["measure"] == name] for name in ("clean", "gaussian", "corruption"))
    under_noise = f"the mean {run.noun} under Gaussian noise"
    accuracy = {
        "test_accuracy": _accuracy(run, f"clean {run.noun}", "", clean, "test"),
        "test_gaussian_accuracy": _accuracy(run, f"Gaussian {run.noun}", under_noise, noisy, "test"),
        **_corruptions(run, corrupted),
        **_shifted(run, outcomes[outcomes["split"] == "shifted_test"]),
    }
    positions, metric = range(len(run.models)), run.spec.selection.metric
    if run.spec.is_audit:  # It ranks nothing, and the user's own damaged images say most.
        metric = "shifted" if "shifted_accuracy" in accuracy else "corruptions"
    return Measures(
        {
            key: replace(found, column=key)
            for key, found in accuracy.items()
            if any(map(found.known, positions))
        },
        [found for found in _attacks(run, test) if any(map(found.known, positions))],
        metric,
    )


def _accuracy(run: ReportData, subject: str, meaning: str, rows: pd.DataFrame, split: str | None) -> Measure:
    """`split` is that of the images. None if they belong to none, and so have no known classes or groups."""
    classes = _classes(run, split) if split else None
    groups = read_groups(run.tables["labels"], split) if split else None
    estimates, shipped = _estimates(run, {"": rows}, classes, groups)[""]
    title = wording.capital(subject)
    return Measure(title, subject, estimates, shipped, meaning, outcomes=rows, classes=classes, groups=groups)


def _classes(run: ReportData, split: str) -> NDArray[np.int64] | None:
    """Each image's class, if the selection weighed the classes equally."""
    return read_classes(run.tables["labels"], split) if run.spec.selection.accuracy == "balanced" else None


def _estimates(
    run: ReportData,
    outcomes: Mapping[str, pd.DataFrame],
    classes: NDArray[np.int64] | None,
    groups: NDArray[np.int64] | None,
) -> dict[str, tuple[list[Estimate], list[Interval]]]:
    """For each measure's outcomes: its `estimates` and its `shipped`."""
    seeds = [model.evaluated for model in run.models]
    over_seeds = estimate_accuracies(outcomes, seeds, run.position(run.anchor), classes, run.seeds, groups)
    alone = estimate_accuracies(outcomes, _among_seeds(run), None, classes, run.seeds, groups)
    return {name: (over_seeds[name], _shipped(run, over_seeds[name], alone[name])) for name in outcomes}


def _among_seeds(run: ReportData) -> list[list[str]]:
    """Each model's shipped trial, or nothing where that is all that was tested of it."""
    return [[] if model.evaluated == [model.shipped] else [model.shipped] for model in run.models]


def _shipped(run: ReportData, over_seeds: list[Estimate], alone: list[Estimate]) -> list[Interval]:
    return [(alone if trial else over_seeds)[at].own for at, trial in enumerate(_among_seeds(run))]


def _corrupted_split(run: ReportData) -> str | None:
    """Official files may hold other images than the test split, whose labels then say nothing of them."""
    facts = run.manifest.corruptions
    return "test" if facts and facts.is_paired else None


def _shifted(run: ReportData, outcomes: pd.DataFrame) -> dict[str, Measure]:
    if outcomes.empty:
        return {}
    part = "the half that did not select" if run.spec.selection.metric == "shifted" else "all images"
    meaning = f"the {run.noun} on {part} of {wording.listing(run.spec.data.shifted or ['the shifted sets'])}"
    return {"shifted_accuracy": _accuracy(run, f"shifted {run.noun}", meaning, outcomes, "shifted_test")}


def _corruptions(run: ReportData, outcomes: pd.DataFrame) -> dict[str, Measure]:
    settings = run.spec.final.corruptions
    if outcomes.empty or not settings:
        return {}
    whole, names = run.has_benchmark, run.averaged_corruptions
    wanted = [f"{name}/{severity}" for name in names for severity in settings.severities]
    cells = outcomes[outcomes["cell"].isin(wanted)]
    cells = cells[cells.groupby("trial_id")["cell"].transform("size") == len(wanted)]
    task = run.spec.task_spec
    subject = task.corruption_score if whole else f"{run.noun} on {wording.count(len(names), 'corruption')}"
    meaning = f"the mean {run.noun} under {wording.corruptions(names, settings.severities)}"
    marks = {at: run.model_mark(model, names) for at, model in enumerate(run.models)}
    accuracy = _accuracy(run, subject, meaning, cells, _corrupted_split(run))
    measures = {"corruption_accuracy": replace(accuracy, warnings=marks)}
    normalizer = run.position(run.normalizer) if task.counts_errors else None
    if whole and len(cells) and normalizer is not None and run.models[normalizer].evaluated:
        whose = "the baseline's" if run.normalizer == BASELINE else f"{run.normalizer}'s"
        meaning = f"the mean over those corruptions of a model's error divided by {whose}"
        estimates = _mces(run, cells, normalizer, accuracy.groups)
        shipped = _shipped(run, estimates, _shipped_mces(run, cells, normalizer, accuracy.groups))
        measures["mce"] = Measure("mCE", "mCE", estimates, shipped, meaning, True, marks)
    return measures


def _mces(
    run: ReportData, cells: pd.DataFrame, normalizer: int, groups: NDArray[np.int64] | None
) -> list[Estimate]:
    models, baseline = [model.evaluated for model in run.models], run.position(run.anchor)
    estimates = estimate_mce(cells, models, normalizer, baseline, run.seeds, groups)
    for position, model in enumerate(run.models):
        # The table's value is the one of record: it knows when an mCE is undefined.
        mce = float(model.rows(run.tables["summary"])["mce"].astype(float).mean(skipna=False))
        own, change = replace(estimates[position].own, value=mce), estimates[position].change
        if position == normalizer or pd.isna(mce):
            own, change = Interval(mce), Interval()
        elif normalizer == baseline:  # The same interval, so that the words and the table agree.
            change = Interval(mce - 1, own.low - 1, own.high - 1)
        estimates[position] = replace(estimates[position], own=own, change=change)
    return estimates


def _shipped_mces(
    run: ReportData, cells: pd.DataFrame, normalizer: int, groups: NDArray[np.int64] | None
) -> list[Estimate]:
    """Of the trials in `_among_seeds`. They too are divided by the errors of all the normalizer's seeds."""
    trials = _among_seeds(run)
    if not any(trials):
        return []
    divisor = run.models[normalizer].evaluated
    estimates = estimate_mce(cells, [*trials, divisor], len(trials), None, run.seeds, groups)
    recorded = run.tables["summary"].drop_duplicates("trial_id").set_index("trial_id")["mce"].astype(float)
    for position, model in enumerate(run.models):
        mce = float(recorded.get(model.shipped, np.nan))
        interval = Interval() if pd.isna(mce) else replace(estimates[position].own, value=mce)
        estimates[position] = replace(estimates[position], own=interval)
    return estimates


def _attacks(run: ReportData, outcomes: pd.DataFrame) -> list[Measure]:
    attacks = run.tables["attacks"]
    attacks = attacks.assign(single=attacks["attack"] != "autoattack")
    outcomes = outcomes[outcomes["measure"] == "attack"].rename(columns={"cell": "evaluation_id"})
    settings = ["single", "attack", "norm", "eps", "steps", "screen", "total"]
    attack_rows = [rows for _, rows in attacks.groupby(settings, dropna=False)]
    key, baseline = ["trial_id", "evaluation_id"], run.position(run.anchor)
    attacked = {
        str(index): outcomes.merge(rows[key].drop_duplicates()) for index, rows in enumerate(attack_rows)
    }
    # Unless an attack selected, its figure is the one that papers give: every image counts alike.
    classes = _classes(run, "test") if run.spec.selection.metric == "pgd" else None
    groups = read_groups(run.tables["labels"], "test")
    found = _estimates(run, attacked, classes, groups)
    measures = []
    for rows, own, (estimates, shipped) in zip(attack_rows, attacked.values(), found.values(), strict=True):
        warnings = {index: wording.attack_warning(model.rows(rows)) for index, model in enumerate(run.models)}
        for index, warning in warnings.items():
            if baseline is not None and warning != warnings[baseline]:  # Not the same test, so no difference.
                estimates[index] = replace(estimates[index], change=Interval())
        title = wording.attack_at_budget(next(rows.itertuples()))
        measure = Measure(
            title, f"accuracy under {title}", estimates, shipped, warnings=warnings, column=title
        )
        measures.append(replace(measure, outcomes=own, classes=classes, groups=groups))
    return measures
