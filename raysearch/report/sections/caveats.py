"""What a reader must know before quoting the figures."""

from collections.abc import Iterator

import numpy as np

from raysearch.report import wording
from raysearch.report.advice.scoring import has_uneven_classes, one_class_sentence
from raysearch.report.document import Bullets, Item, Section
from raysearch.report.findings import Findings
from raysearch.report.inputs import ReportData
from raysearch.report.trained_on import final_stage_warning
from raysearch.selection.outcomes import read_class_sizes, read_groups

AUDITED_ON_TRAINING_IMAGES = (
    "If a model was trained on any of these images, its figures are too good. Only raysearch's own "
    "exports say which images trained them, and those are left out."
)


def search_caveats(findings: Findings) -> Section:
    run = findings.run
    return _section(
        *run.unfinished,
        *run.manifest.data.warnings,
        *_original(run),
        *_subjects(run),
        *_selection(run),
        *_generated_corruptions(run),
        *_seen_corruptions(run),
        *_missing_mce(run),
        *_attacks(run),
    )


def audit_caveats(findings: Findings) -> Section:
    run = findings.run
    return _section(
        *run.unfinished,
        *run.manifest.data.warnings,
        AUDITED_ON_TRAINING_IMAGES,
        *_subjects(run),
        *_generated_corruptions(run),
        *_missing_mce(run),
        *_attacks(run),
    )


def _section(*caveats: str) -> Section:
    items = [Item(text) for text in caveats]
    return Section("Caveats", [Bullets(items)] if items else [])


def _original(run: ReportData) -> Iterator[str]:
    if run.spec.has_original:
        yield (
            "If the original was trained on any of the validation or test images, the figures of every model "
            "here are too good, and its own most of all. Only raysearch's own exports say which images "
            "trained them, and those are left out."
        )


def _subjects(run: ReportData) -> Iterator[str]:
    groups = read_groups(run.tables["labels"], "test")
    if groups is not None:
        yield (
            f"The {len(groups):,} test images show {len(np.unique(groups)):,} subjects, such as patients or "
            "photographs. The intervals count subjects, and not images."
        )
    elif run.spec.data.group_by and not run.spec.data.conventions.keeps_subjects_together:
        yield "Intervals treat images as independent until `raysearch run` has recorded their groups."


def _selection(run: ReportData) -> Iterator[str]:
    selection = run.spec.selection
    if left_out := len(run.manifest.left_out):
        yield f"Trials that were left out, to end in time: {left_out:,}. Another run trains them."
    if selection.split == "test":
        yield (
            "Models were selected on the test set, as in the Patch Gaussian paper. The picks' test figures "
            "are biased upward, and the intervals do not correct for that."
        )
    elif run.picks:
        yield "A pick's validation scores are biased upward, because they chose it. Quote the test figures."

    seed_counts = {pick.seeds for pick in run.picks}
    if 1 in seed_counts:
        yield (
            "The rule chose with one seed, so another seed may give another pick. Where a model was "
            "tested with one, its intervals do not cover the luck of training."
        )
    if 2 in seed_counts:
        yield "Two seeds say little about the luck of training, so intervals can be very wide."

    class_sizes = read_class_sizes(run.tables["labels"], selection.split)
    lone_images = int((class_sizes == 1).sum())
    if selection.accuracy == "balanced" and lone_images:
        yield (
            f"Of {len(class_sizes):,} classes, {lone_images:,} had only one {selection.split} image. "
            "Such classes are resampled together, which errs on the side of wide intervals."
        )
    if run.spec.search.early_stopping:
        yield "Early stopping favours weak augmentation, which learns faster at first."
    found = one_class_sentence(run)
    if found and not has_uneven_classes(run):
        yield f"{found} With these even classes that earns only chance accuracy, as under accuracy: balanced."
    if run.metric.warning:
        yield run.metric.warning.strip()


def _generated_corruptions(run: ReportData) -> Iterator[str]:
    cells = run.tables["corruptions"]
    generated = list(cells.loc[cells["source"] == "generated", "corruption"].unique())
    if not generated:
        return
    if generated == list(cells["corruption"].unique()):
        which = "The corruptions were"
    else:
        which = f"Of the corruptions, {wording.listing(generated)} had to be"
    yield (
        f"{which} generated from this test set. Do not set such figures beside published ones from "
        f"{run.spec.task_spec.published_corruptions}."
    )


def _seen_corruptions(run: ReportData) -> Iterator[str]:
    tested = list(run.tables["corruptions"]["corruption"].unique())
    if ranked_by := [name for name in tested if name in run.selected_on]:
        yield (
            f"The rule ranked by {wording.listing(ranked_by)}, so a test figure that includes any of these "
            "does not show robustness to unseen corruptions."
        )
    elif "gaussian_noise" in tested and run.spec.selection.metric in ("relative", "absolute"):
        yield "The rule ranked by Gaussian noise, so the corruption gaussian_noise is not an unseen one."
    if tested and (sentence := final_stage_warning(run.spec)):
        yield f"{sentence} That figure does not show robustness to unseen corruptions."


def _missing_mce(run: ReportData) -> Iterator[str]:
    errors = run.tables["corruption_errors"]
    if errors.empty or not run.spec.task_spec.counts_errors:
        return
    divisors = errors[errors["family"] == run.normalizer]
    highest_errors = divisors.groupby("corruption")["error"].max()
    flawless = highest_errors.index[highest_errors == 0]
    if len(flawless):
        yield (
            f"CE is undefined for {wording.listing(flawless)}, and so is any mCE that includes it: "
            f"{run.normalizer}, whose errors it divides by, made none."
        )
    elif run.normalizer not in (*run.spec.spaces, *run.spec.finished_models):
        yield "There is no mCE without a baseline to divide by. final.corruptions.normalize_by names one."
    elif divisors.empty:
        yield "There is no mCE: the model whose errors it divides by has not been evaluated."
    elif run.tables["summary"]["mce"].isna().all():
        yield "There is no mCE: it needs all 15 corruptions at all five severities."


def _attacks(run: ReportData) -> Iterator[str]:
    attacks = run.tables["attacks"]
    balanced_first = attacks.loc[attacks["threat_model"] == "after_balancing", "family"].unique()
    if len(balanced_first):
        yield (
            f"Attacked after balancing: {wording.listing(balanced_first)}. The perturbation was added to the "
            "balanced image, not to the input, so these figures cannot be compared with the others."
        )
    non_standard = attacks[attacks["standard"].isin([False])]
    if len(non_standard):
        names = dict.fromkeys(wording.attack(row) for row in non_standard.itertuples())
        yield f"Non-standard attack: {wording.listing(names)}. Do not compare it with published figures."
    warned = attacks.dropna(subset="warnings")
    lines = warned.assign(line=warned["warnings"].map(str.splitlines)).explode("line")
    for line, rows in lines.groupby("line", sort=False):
        yield f"An attack on {wording.listing(rows['family'].unique())} warned: {line}"
