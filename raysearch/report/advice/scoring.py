"""Signs that the selection score rewards something other than robustness."""

from collections.abc import Iterator

from raysearch.report import wording
from raysearch.report.advice.step import Step
from raysearch.report.commands import command, run_with
from raysearch.report.inputs import ReportData
from raysearch.selection.outcomes import read_class_sizes
from raysearch.selection.rule import TOLERANCE, reaches
from raysearch.units import percent

ONE_CLASS = 0.9
"""The share of answers in one class that counts as answering only that class."""
UNEVEN = 1.25
"""Classes are uneven when the largest is this many times the smallest."""


def one_class_sentence(run: ReportData) -> str:
    """On the picks that answer one class under noise, if any do and every image counts alike."""
    if run.spec.selection.accuracy != "overall":
        return ""
    gaussian = run.tables["gaussian"]
    gaussian = gaussian[gaussian["split"] == run.spec.selection.split]
    one_sided = gaussian[gaussian["top_class_share"] >= ONE_CLASS]
    names = []
    for model in run.models:
        sigmas = model.rows(one_sided)["sigma"]
        if model.pick and len(sigmas):
            names.append(f"{model.family} (from σ {sigmas.min():g})")
    if not names:
        return ""
    share = percent(ONE_CLASS, 0)
    return f"Under noise, {wording.listing(names)} answered one class for {share} of images or more."


def has_uneven_classes(run: ReportData) -> bool:
    sizes = read_class_sizes(run.tables["labels"], run.spec.selection.split)
    return bool(len(sizes) and sizes.max() >= UNEVEN * sizes.min())


def one_class(run: ReportData) -> Iterator[Step]:
    found = one_class_sentence(run)
    if found and has_uneven_classes(run):
        text = (
            f"{found} The classes are uneven, so that can pass for robustness. Score the mean over classes."
        )
        yield Step("one_class", text, run_with(run, "selection.accuracy", "balanced"))


def misled_by_relative(run: ReportData) -> Iterator[Step]:
    """`relative` rises when clean accuracy falls, so it can prefer a model that is worse on both counts."""
    if run.spec.selection.metric != "relative" or not run.recommended:
        return
    pick = run.recommended.pick
    table = run.configurations
    is_more_accurate = table["clean_accuracy"] > pick.clean_accuracy + TOLERANCE
    is_as_robust = reaches(table["gaussian_accuracy"].to_numpy(), pick.gaussian_accuracy)
    better = table[table["eligible"] & is_more_accurate & is_as_robust]
    if better.empty:
        return
    other = next(better.nlargest(1, "gaussian_accuracy").itertuples())
    clean = f"{percent(other.clean_accuracy, 2)} against {percent(pick.clean_accuracy, 2)}"
    noisy = f"{percent(other.gaussian_accuracy, 2)} against {percent(pick.gaussian_accuracy, 2)}"
    text = (
        f"On the {run.spec.selection.split} images, {wording.name(other)} is more accurate than the pick "
        f"({clean}) and no less so under noise ({noisy}). In preferring the pick, relative robustness "
        f"only rewards low clean {run.noun}. This ranks by Gaussian {run.noun} itself:"
    )
    yield Step("misled_by_relative", text, command(run, "select", "--metric", "absolute"))
