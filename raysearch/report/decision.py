"""What to ship, and why."""

from dataclasses import dataclass
from typing import Literal

from raysearch.report import wording
from raysearch.report.compared_model import ComparedModel
from raysearch.report.measures import Measure
from raysearch.report.shares import Shares

Reason = Literal[
    # Use
    "gain",
    "network_gain",
    "only_model",
    "first_unacceptable",
    "pick_misses_z",
    # Promising
    "untested",
    "too_few_seeds",
    # Keep
    "baseline_picked",
    "no_clear_gain",
    "lower_under_corruptions",
    "worse_on_shifted_sets",
    "worse_in_metric",
    "costs_clean_accuracy",
    "training_alone",
    "pick_unusable",
    "trade_off",
    "first_is_better",
    # No model
    "no_pick",
    "below_z",
    "not_scored",
    "one_answer",
    "near_guessing",
    "finds_no_objects",
]
"""docs/report.md says what each means."""


@dataclass(frozen=True)
class Decision:
    kind: Literal["use", "promising", "keep_baseline", "none"]
    reason: Reason
    headline: str
    model: ComparedModel | None = None
    """The one to ship."""
    compared: ComparedModel | None = None
    """The one that was weighed against the anchor. With `none`, the best there is."""
    measure: Measure | None = None
    """The one whose figure decided."""
    confirm: str = ""
    """The command that would settle what is still open."""
    shares: Shares | None = None
    """Of the gain, if the model to ship has another network than the baseline."""


def no_model(reason: Reason, why: str, best: ComparedModel | None = None) -> Decision:
    return Decision("none", reason, f"No model is usable: {why}", compared=best)


def difference(measure: Measure, position: int) -> str:
    """A model's difference from the anchor, such as `+5.9 points in corruption accuracy`."""
    return f"{wording.points(measure.estimates[position].change.value)} points in {measure.subject}"


def though_worse(measures: list[Measure], position: int) -> str:
    """To end a headline: where the model that it names is behind the anchor beyond chance, if anywhere."""
    worse = worse_in(measures, position)
    if not worse:
        return ""
    remark = f", though it is worse in {worse[0].subject}"
    if len(worse) > 1:
        remark += f" and {wording.count(len(worse) - 1, 'other measure')}"
    return remark


def better_in(measures: list[Measure], position: int) -> list[Measure]:
    """Those in which a model is ahead of the anchor beyond chance."""
    return [measure for measure in measures if measure.gain(position).low > 0]


def worse_in(measures: list[Measure], position: int) -> list[Measure]:
    """Those in which it is behind beyond chance."""
    return [measure for measure in measures if measure.gain(position).high < 0]
