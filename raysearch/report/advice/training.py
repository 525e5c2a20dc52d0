"""Advice on the recipe that the families share."""

import math
from collections.abc import Iterator

from raysearch.report.advice.step import Step
from raysearch.report.commands import run_with
from raysearch.report.inputs import ReportData
from raysearch.spec import BASELINE, Spec

UNFITTED = 0.25
"""A baseline is undertrained if this share of the way from guessing to a perfect fit still lies ahead."""
LARGEST_SIDE = 448
"""In pixels. Larger images are never suggested."""


def better_recipe(run: ReportData, finding: str) -> Iterator[Step]:
    """`finding` is a sentence on how far the recipe falls short."""
    spec = run.spec
    if spec.train.adaptation(spec.model).keeps_backbone:
        text = f"{finding} Train the whole network."
        yield Step("train_whole_network", text, run_with(run, "train.freeze", "none"))
        side = 2 * max(run.manifest.data.shape[1:])
        if side <= LARGEST_SIDE:
            yield Step("larger_images", "Or use larger images.", run_with(run, "data.image_size", side))
        return
    if spec.model.is_trained:
        text = f"{finding} Train for longer."
    else:
        text = f"{finding} Train for longer, or start from a pretrained model."
    yield Step("recipe_falls_short", text, longer_command(run, times=4))
    lower_rate = lower_rate_command(run)
    if lower_rate and (run.tables["trials"]["status"] == "diverged").any():
        yield Step(
            "some_diverged", "Some trials diverged, so a lower learning rate may help too.", lower_rate
        )


def undertrained(run: ReportData) -> Iterator[Step]:
    trials = run.tables["trials"]
    baseline = trials.loc[(trials["family"] == BASELINE) & (trials["status"] == "completed"), "trial_id"]
    epochs = run.tables["epochs"]
    epochs = epochs[epochs["trial_id"].isin(baseline)]
    if epochs.empty or not _trains_by_plain_cross_entropy(run.spec):
        return
    loss = epochs.loc[epochs["epoch"] == epochs["epoch"].max(), "loss"].mean()
    classes = len(run.manifest.data.classes)
    guessing = math.log(classes)
    perfect = _lowest_loss(classes, run.spec.train.label_smoothing)
    if loss - perfect > UNFITTED * (guessing - perfect):
        text = (
            f"The baseline looks undertrained: its training loss ended at {loss:.2f}, where guessing gives "
            f"{guessing:.2f} and a perfect fit {perfect:.2f}. Longer training may rank the models otherwise."
        )
        longer = longer_command(run)
        if longer:
            text += " This trains them all again, for twice as long:"
        yield Step("undertrained", text, longer)


def _trains_by_plain_cross_entropy(spec: Spec) -> bool:
    """Only that loss has a known range. An adversarial one stays high however long it is trained."""
    train = spec.train
    if train.adversarial or train.own_loss:
        return False
    return train.adaptation(spec.model).has_epochs and spec.task_spec.counts_errors


def _lowest_loss(classes: int, smoothing: float) -> float:
    """The entropy of a smoothed label."""
    wrong_share = smoothing / classes
    right_share = 1 - wrong_share * (classes - 1)
    shares = [right_share] + [wrong_share] * (classes - 1)
    return sum(share * math.log(1 / share) for share in shares if share)


def longer_command(run: ReportData, times: int = 2) -> str:
    """The command for so many times the epochs, or nothing if one setting cannot do that."""
    train = run.spec.train
    if train.schedule == "step" or not _is_shared(run.spec, "epochs"):
        return ""
    return run_with(run, "train.epochs", times * train.epochs)


def lower_rate_command(run: ReportData) -> str:
    """The command for about a third of the learning rate, or nothing if one setting cannot do that."""
    if not _is_shared(run.spec, "lr"):
        return ""
    rate = float(f"{run.spec.train.lr / 3:.1g}")
    return run_with(run, "train.lr", rate)


def _is_shared(spec: Spec, setting: str) -> bool:
    """Whether changing this setting of `train` changes it for every family."""
    if not all(example.adaptation.has_epochs for example in spec.examples):
        return False
    return all(setting not in (family.get("train") or {}) for family in spec.families.values())
