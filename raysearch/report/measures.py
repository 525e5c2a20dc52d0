"""The test-set measures that the report compares its models on."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import pandas as pd

from raysearch.report import wording
from raysearch.report.document import TableCell
from raysearch.report.inputs import ReportData
from raysearch.spec import BASELINE
from raysearch.spec.final import BENCHMARK, SEVERITIES
from raysearch.statistics.estimates import Estimate, Interval, estimate_accuracies, estimate_mce
from raysearch.statistics.outcomes import read_classes


@dataclass(frozen=True)
class Measure:
    title: str
    estimates: list[Estimate]
    """One for each of `ReportData.models`."""
    write: Callable[[float], str] = wording.percent
    warnings: dict[int, str] = field(default_factory=dict)

    def known(self, position: int) -> bool:
        return bool(pd.notna(self.estimates[position].own.value))

    def cell(self, position: int) -> TableCell:
        estimate = self.estimates[position]
        notes = [wording.span(estimate.own, self.write), _change(estimate.change)]
        return TableCell(
            self.write(estimate.own.value), list(filter(None, notes)), self.warnings.get(position, "")
        )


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


def measure(run: ReportData) -> Measures:
    outcomes = run.tables["outcomes"]
    evaluated = [trial_id for model in run.models for trial_id in model.evaluated]
    outcomes = outcomes[(outcomes["split"] == "test") & outcomes["trial_id"].isin(evaluated)]
    if outcomes.empty:
        return Measures({}, [])
    accuracy = _accuracies(run, outcomes) | _corruptions(run, outcomes[outcomes["measure"] == "corruption"])
    positions = range(len(run.models))
    return Measures(
        {column: found for column, found in accuracy.items() if any(map(found.known, positions))},
        [found for found in _attacks(run, outcomes) if any(map(found.known, positions))],
    )


def _accuracies(run: ReportData, outcomes: pd.DataFrame) -> dict[str, Measure]:
    balanced = run.spec.selection.accuracy == "balanced"
    found = estimate_accuracies(
        {name: outcomes[outcomes["measure"] == name] for name in ("clean", "gaussian")},
        [model.evaluated for model in run.models],
        run.position(BASELINE),
        read_classes(run.tables["labels"], "test") if balanced else None,
    )
    return {
        "test_accuracy": Measure("Clean accuracy", found["clean"]),
        "test_gaussian_accuracy": Measure("Gaussian accuracy", found["gaussian"]),
    }


def _corruptions(run: ReportData, outcomes: pd.DataFrame) -> dict[str, Measure]:
    settings = run.spec.final.corruptions
    if outcomes.empty or not settings:
        return {}
    whole = set(settings.names) >= set(BENCHMARK)
    wanted = [
        f"{name}/{severity}" for name in (BENCHMARK if whole else settings.names) for severity in SEVERITIES
    ]
    cells = outcomes[outcomes["cell"].isin(wanted)]
    cells = cells[cells.groupby("trial_id")["cell"].transform("size") == len(wanted)]
    models = [model.evaluated for model in run.models]
    found = estimate_accuracies({"all": cells}, models, run.position(BASELINE))
    title = (
        "Corruption accuracy" if whole else f"Accuracy on {wording.count(len(settings.names), 'corruption')}"
    )
    measures = {"corruption_accuracy": Measure(title, found["all"])}
    normalizer = run.position(run.normalizer)
    if whole and len(cells) and normalizer is not None and models[normalizer]:
        estimates = estimate_mce(cells, models, normalizer)
        for position, model in enumerate(run.models):
            # The table's value is the one of record: it knows when an mCE is undefined.
            mce = float(model.rows(run.tables["summary"])["mce"].astype(float).mean(skipna=False))
            own = estimates[position].own
            own = Interval(mce) if position == normalizer or pd.isna(mce) else replace(own, value=mce)
            estimates[position] = replace(estimates[position], own=own)
        measures["mce"] = Measure("mCE", estimates, wording.ratio)
    return measures


def _attacks(run: ReportData, outcomes: pd.DataFrame) -> list[Measure]:
    attacks = run.tables["attacks"]
    attacks = attacks.assign(single=attacks["attack"] != "autoattack")
    outcomes = outcomes[outcomes["measure"] == "attack"].rename(columns={"cell": "evaluation_id"})
    settings = ["single", "attack", "norm", "eps", "steps", "screen", "total"]
    groups = [rows for _, rows in attacks.groupby(settings, dropna=False)]
    key, baseline = ["trial_id", "evaluation_id"], run.position(BASELINE)
    found = estimate_accuracies(
        {str(index): outcomes.merge(rows[key].drop_duplicates()) for index, rows in enumerate(groups)},
        [model.evaluated for model in run.models],
        baseline,
    )
    measures = []
    for rows, estimates in zip(groups, found.values(), strict=True):
        warnings = {index: wording.attack_warning(model.rows(rows)) for index, model in enumerate(run.models)}
        for index, warning in warnings.items():
            if baseline is not None and warning != warnings[baseline]:  # Not the same test, so no difference.
                estimates[index] = replace(estimates[index], change=Interval())
        title = wording.attack_at_budget(next(rows.itertuples()))
        measures.append(Measure(title, estimates, warnings=warnings))
    return measures
