"""Signs that a search answers the wrong question: a weak baseline, or a metric that misleads."""

import math
from collections.abc import Iterator

from raysearch.report import wording
from raysearch.report.commands import command, run_with
from raysearch.report.document import Item
from raysearch.report.inputs import ReportData
from raysearch.selection.rule import TOLERANCE, reaches
from raysearch.spec import BASELINE

UNFITTED = 0.25
"""A baseline is undertrained if this share of the way from guessing to a perfect fit still lies ahead."""


def undertrained(run: ReportData) -> Iterator[Item]:
    trials, epochs, train = run.tables["trials"], run.tables["epochs"], run.spec.train
    baseline = trials.loc[(trials["family"] == BASELINE) & (trials["status"] == "completed"), "trial_id"]
    own = epochs[epochs["trial_id"].isin(baseline)]
    # Only a plain cross-entropy has a known range. An adversarial loss stays high however long it is trained.
    if own.empty or train.adversarial or not run.spec.terms.counts_errors:
        return
    loss = own.loc[own["epoch"] == own["epoch"].max(), "loss"].mean()
    classes = len(run.manifest.data.classes)
    guessing, perfect = math.log(classes), _lowest_loss(classes, train.label_smoothing)
    if loss - perfect > UNFITTED * (guessing - perfect):
        text = (
            f"The baseline looks undertrained: its training loss ended at {loss:.2f}, where guessing gives "
            f"{guessing:.2f} and a perfect fit {perfect:.2f}. Longer training may rank the models otherwise."
        )
        longer = train_longer(run)
        yield Item(text + " This trains them all again, for twice as long:" * bool(longer), longer)


def _lowest_loss(classes: int, smoothing: float) -> float:
    """The entropy of a smoothed label."""
    other = smoothing / classes
    shares = [1 - other * (classes - 1), *[other] * (classes - 1)]
    return sum(share * math.log(1 / share) for share in shares if share)


def train_longer(run: ReportData) -> str:
    """The command for twice the epochs, or nothing if one setting cannot do that."""
    can = run.spec.train.schedule != "step" and run.is_shared("epochs")
    return run_with(run, "train.epochs", 2 * run.spec.train.epochs) if can else ""


def misled_by_relative(run: ReportData) -> Iterator[Item]:
    """`relative` rises when clean accuracy falls, so it can prefer a model that is worse on both counts."""
    if run.spec.selection.metric != "relative" or not (winner := run.recommended):
        return
    pick, table = winner.pick, run.configurations
    better = table[
        table["eligible"]
        & (table["clean_accuracy"] > pick.clean_accuracy + TOLERANCE)
        & reaches(table["gaussian_accuracy"].to_numpy(), pick.gaussian_accuracy)
    ]
    if len(better):
        other = next(better.nlargest(1, "gaussian_accuracy").itertuples())
        clean, noisy = (
            " against ".join(wording.percent(getattr(row, column), 2) for row in (other, pick))
            for column in ("clean_accuracy", "gaussian_accuracy")
        )
        text = (
            f"On the {run.spec.selection.split} images, {wording.name(other)} is more accurate than the pick "
            f"({clean}) and no less so under noise ({noisy}). In preferring the pick, relative robustness "
            f"only rewards low clean {run.noun}. This ranks by Gaussian {run.noun} itself:"
        )
        yield Item(text, command(run, "select", "--metric", "absolute"))
