"""The scores that a trial can have, and that the Z rule can rank by."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Metric:
    """The mean accuracy over the cells of one measure, such as the noise levels of `gaussian`."""

    column: str
    title: str
    """For a sentence: `relative robustness`."""
    heading: str
    """For a column in the terminal."""
    evaluation: str
    """The kind of evaluation that scores it."""
    measure: str
    """Which of that evaluation's outcomes it reads."""
    split: str | None = None
    """The `split` of those outcomes, if they are not on the images of `selection.split`."""
    setting: str | None = None
    """The setting that has it scored, if `selection.metric` alone is not enough."""
    minus: "Metric | None" = None
    """A score to subtract. The difference is shown in points, with its sign."""


CLEAN = Metric("clean_accuracy", "clean accuracy", "Clean", "gaussian", "clean")

METRICS: dict[str, Metric] = {
    "absolute": Metric("gaussian_accuracy", "Gaussian accuracy", "Gaussian", "gaussian", "gaussian"),
    "relative": Metric(
        "relative_robustness", "relative robustness", "Relative", "gaussian", "gaussian", minus=CLEAN
    ),
    "pgd": Metric("pgd_accuracy", "PGD accuracy", "PGD", "attack", "pgd"),
    "corruptions": Metric(
        "selection_corruption_accuracy",
        "accuracy under the selection corruptions",
        "Corrupted",
        "selection_corruption",
        "selection_corruption",
    ),
    "shifted": Metric(
        "selection_shifted_accuracy",
        "accuracy on the shifted sets",
        "Shifted",
        "shifted",
        "shifted",
        split="shifted_validation",
        setting="data.shifted",
    ),
}
"""By the value of `selection.metric`, in the order of their columns."""


def trial_scores() -> dict[str, Metric]:
    """Clean accuracy and every metric, by column."""
    return {metric.column: metric for metric in (CLEAN, *METRICS.values())}
