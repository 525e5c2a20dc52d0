"""The score that the Z rule maximises, as the report names, defines and writes it."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from raysearch.report import wording
from raysearch.report.trained_on import trained_on_warning
from raysearch.spec import Spec
from raysearch.spec.configuration import show
from raysearch.spec.metrics import METRICS
from raysearch.units import percent


@dataclass(frozen=True)
class RankingMetric:
    column: str
    title: str
    """Its name inside a sentence."""
    meaning: str
    """A sentence that defines it."""
    warning: str
    """A space and a sentence to add wherever it appears, or nothing."""
    is_difference: bool
    """Whether it is one accuracy minus another, and so is written in points."""

    def write(self, value: float) -> str:
        return wording.points(value) if self.is_difference else percent(value)


def ranking_metric(spec: Spec, trials: pd.DataFrame, selected_on: Sequence[str]) -> RankingMetric:
    """`selected_on` has the corruptions that the rule ranked by."""
    metric = METRICS[spec.selection.metric]
    title = spec.task_spec.named(metric.title)
    warning = trained_on_warning(spec, selected_on) or _balancing_warning(spec, trials)
    return RankingMetric(
        column=metric.column,
        title=title,
        meaning=f"{wording.capital(title)} is {_definition(spec)}.",
        warning=f" {warning}" if warning else "",
        is_difference=metric.minus is not None,
    )


def _definition(spec: Spec) -> str:
    selection = spec.selection
    noun = spec.task_spec.score
    match selection.metric:
        case "relative":
            return f"{noun} under Gaussian noise minus clean {noun}"
        case "absolute":
            return f"the mean {noun} under Gaussian noise"
        case "pgd":
            return f"accuracy under an attack that moves each pixel by up to {show(selection.pgd.eps)}"
        case "corruptions" if selection.scored_corruptions:
            scored = selection.scored_corruptions
            return f"the mean over {wording.corruptions(scored.names, scored.severities)}"
        case "shifted":
            return f"measured on one half of {wording.listing(spec.data.shifted or ['each set'])}"
    return f"the column {METRICS[selection.metric].column}"


def _balancing_warning(spec: Spec, trials: pd.DataFrame) -> str:
    if spec.selection.metric != "pgd" or "train_balance_threat_model" not in trials:
        return ""
    families = trials.loc[trials["train_balance_threat_model"] == "after_balancing", "family"].unique()
    if not len(families):
        return ""
    return f"PGD accuracy in {wording.listing(families)} includes models attacked after balancing."
