"""What a reader must know before quoting the figures, and where they came from."""

from collections.abc import Iterator

import numpy as np

from raysearch.report import wording
from raysearch.report.document import Bullets, Facts, Item, Section
from raysearch.report.inputs import ReportData
from raysearch.report.sections.advice import collapsed, uneven
from raysearch.selection.bootstrap import DRAWS
from raysearch.selection.outcomes import read_classes, read_groups
from raysearch.units import duration


def caveats(run: ReportData) -> Section:
    found = [
        *run.unfinished,
        *run.manifest.data.warnings,
        *_images(run),
        *([] if run.spec.is_audit else _selection(run)),
        *_corruptions(run),
        *_attacks(run),
    ]
    return Section("Caveats", [Bullets([Item(text) for text in found])] if found else [])


def _images(run: ReportData) -> Iterator[str]:
    if run.spec.is_audit:
        yield (
            "If a model was trained on any of these images, its figures are too good. Only raysearch's own "
            "exports say which images trained them, and those are left out."
        )
    elif run.spec.has_original:
        yield (
            "If the original was trained on any of the validation or test images, the figures of every model "
            "here are too good, and its own most of all. Only raysearch's own exports say which images "
            "trained them, and those are left out."
        )
    if (groups := read_groups(run.tables["labels"], "test")) is not None:
        yield (
            f"The {len(groups):,} test images show {len(np.unique(groups)):,} subjects, such as patients or "
            "photographs. The intervals count subjects, and not images."
        )
    elif run.spec.data.group_by and run.spec.data.rules == 1:
        yield "Intervals treat images as independent until `raysearch run` has recorded their groups."


def _selection(run: ReportData) -> Iterator[str]:
    if left_out := len(run.manifest.left_out):
        yield f"Trials that were left out, to end in time: {left_out:,}. Another run trains them."
    if run.spec.selection.split == "test":
        yield (
            "Models were selected on the test set, as in the Patch Gaussian paper. The picks' test figures "
            "are biased upward, and the intervals do not correct for that."
        )
    elif run.picks:
        yield "A pick's validation scores are biased upward, because they chose it. Quote the test figures."
    if seeds := {pick.seeds for pick in run.picks}:
        if 1 in seeds:
            yield (
                "The rule chose with one seed, so another seed may give another pick. Where a model was "
                "tested with one, its intervals do not cover the luck of training."
            )
        if 2 in seeds:
            yield "Two seeds say little about the luck of training, so intervals can be very wide."
    sizes = np.unique(read_classes(run.tables["labels"], run.spec.selection.split), return_counts=True)[1]
    if run.spec.selection.accuracy == "balanced" and (single := int((sizes == 1).sum())):
        yield (
            f"Of {len(sizes):,} classes, {single:,} had only one {run.spec.selection.split} image. "
            "Such classes are resampled together, which errs on the side of wide intervals."
        )
    if run.spec.search.early_stopping:
        yield "Early stopping favours weak augmentation, which learns faster at first."
    if run.spec.selection.accuracy == "overall" and (found := collapsed(run)) and not uneven(run):
        yield f"{found} With these even classes that earns only chance accuracy, as under accuracy: balanced."
    if run.metric_warning:
        yield run.metric_warning.strip()


def _corruptions(run: ReportData) -> Iterator[str]:
    cells = run.tables["corruptions"]
    tested = list(cells["corruption"].unique())
    if generated := list(cells.loc[cells["source"] == "generated", "corruption"].unique()):
        which = (
            "The corruptions were"
            if generated == tested
            else f"Of the corruptions, {wording.listing(generated)} had to be"
        )
        yield (
            f"{which} generated from this test set. Do not set such figures beside published ones from "
            f"{run.spec.task_spec.published_corruptions}."
        )
    if seen := [name for name in tested if name in run.selected_on]:
        yield (
            f"The rule ranked by {wording.listing(seen)}, so a test figure that includes any of these "
            "does not show robustness to unseen corruptions."
        )
    elif (
        "gaussian_noise" in tested
        and not run.spec.is_audit
        and run.spec.selection.metric in ("relative", "absolute")
    ):
        yield "The rule ranked by Gaussian noise, so the corruption gaussian_noise is not an unseen one."
    if tested and (sentence := wording.final_stage_warning(run.spec)):
        yield f"{sentence} That figure does not show robustness to unseen corruptions."
    if run.spec.task_spec.counts_errors:
        yield from _missing_mce(run)


def _missing_mce(run: ReportData) -> Iterator[str]:
    errors = run.tables["corruption_errors"]
    normalizer = errors[errors["family"] == run.normalizer]
    flawless = normalizer.groupby("corruption")["error"].max().loc[lambda error: error == 0].index
    if len(flawless):
        yield (
            f"CE is undefined for {wording.listing(flawless)}, and so is any mCE that includes it: "
            f"{run.normalizer}, whose errors it divides by, made none."
        )
    elif len(errors) and run.spec.is_audit and run.normalizer not in run.spec.references:
        yield "There is no mCE without a baseline to divide by. final.corruptions.normalize_by names one."
    elif len(errors) and normalizer.empty:
        yield "There is no mCE: the model whose errors it divides by has not been evaluated."
    elif len(errors) and run.tables["summary"]["mce"].isna().all():
        yield "There is no mCE: it needs all 15 corruptions at all five severities."


def _attacks(run: ReportData) -> Iterator[str]:
    attacks = run.tables["attacks"]
    if len(after := attacks.loc[attacks["threat_model"] == "after_balancing", "family"].unique()):
        yield (
            f"Attacked after balancing: {wording.listing(after)}. The perturbation was added to the balanced "
            "image, not to the input, so these figures cannot be compared with the others."
        )
    if len(other := attacks[attacks["standard"].isin([False])]):
        names = wording.listing(dict.fromkeys(map(wording.attack, other.itertuples())))
        yield f"Non-standard attack: {names}. Do not compare it with published figures."
    warned = attacks.dropna(subset="warnings")
    lines = warned.assign(line=warned["warnings"].map(str.splitlines)).explode("line")
    for line, rows in lines.groupby("line", sort=False):
        yield f"An attack on {wording.listing(rows['family'].unique())} warned: {line}"


def provenance(run: ReportData) -> Section:
    spec, manifest, data = run.spec, run.manifest, run.manifest.data
    trials, train, selection = run.tables["trials"].drop_duplicates("trial_id"), spec.train, spec.selection
    statuses = [f"{amount:,} {status}" for status, amount in trials["status"].value_counts().items()]
    devices = trials[["device", "precision"]].dropna().drop_duplicates()
    sigmas = ", ".join(f"{sigma:g}" for sigma in selection.sigmas)
    entries = {
        "Data": f"{data.name}: {len(data.classes):,} classes, {' × '.join(map(str, data.shape))}",
        "Images": ", ".join(f"{size:,} {split}" for split, size in data.sizes.items()),
        "Model": ", ".join(
            dict.fromkeys(each.label if each.weights else str(each) for each in spec.trained_models)
        ),
        **{f"Input of {name}": line for name, line in manifest.interfaces.items()},
        "Recipe": f"{wording.count(train.epochs, 'epoch')}, batch {train.batch_size}, {train.optimizer}, "
        f"learning rate {train.lr:g} ({train.schedule}), weight decay {train.weight_decay:g}",
        "Search": ", ".join([spec.search.method, *statuses]),
        "Seeds": ", ".join(map(str, sorted({*spec.seeds, *trials["seed"]}))),
        "Selection": f"{run.metric} on the {selection.split} split, Z = {selection.min_clean_accuracy}, "
        f"{selection.accuracy} {run.noun}, σ = {sigmas}",
        "Uncertainty": f"paired bootstrap over images, {DRAWS:,} draws; seeds from a t distribution, "
        "paired by seed",
        "Corruptions": _corruption_facts(run),
        "Attacks": _attack_facts(run),
        "Training time": _training_time(run),
        "Trained on": "; ".join(f"{row.device}, {row.precision}" for row in devices.itertuples()),
        "Hardware": manifest.hardware,
        "Versions": ", ".join(f"{library} {version}" for library, version in manifest.versions.items()),
        "Data fingerprints": ", ".join(
            f"{split} {digest[:12]}" for split, digest in data.fingerprints.items()
        ),
        "Last started": manifest.updated,
    }
    if train.adaptation(spec.model).keeps_backbone:
        entries["Recipe"] = "a frozen backbone, whose last layer is fitted"
    if spec.is_audit:
        entries |= dict.fromkeys(["Recipe", "Search", "Seeds", "Selection", "Training time"], "")
        entries["Images"], entries["Data fingerprints"] = (
            f"{data.sizes['test']:,} test",
            data.fingerprints["test"][:12],
        )
        entries["Model"] = "; ".join(f"{name}: {model.label}" for name, model in spec.references.items())
        entries["Uncertainty"] = f"paired bootstrap over images, {DRAWS:,} draws"
    return Section("Provenance", [Facts({term: text for term, text in entries.items() if text})])


def _training_time(run: ReportData) -> str:
    seconds = run.tables["trials"].drop_duplicates("trial_id")["train_seconds"].sum()
    starts = run.tables.get("starts")
    if starts is None or starts.empty:
        return f"{duration(seconds)}, summed over trials"
    seconds += starts["train_seconds"].sum()
    return f"{duration(seconds)}, summed over trials and {wording.count(len(starts), 'shared start')}"


def _corruption_facts(run: ReportData) -> str:
    if not (facts := run.manifest.corruptions):
        return ""
    return ", ".join(filter(None, [facts.source, facts.name, f"{facts.images:,} images in each cell"]))


def _attack_facts(run: ReportData) -> str:
    described = (
        f"{wording.attack_at_budget(row)} on {wording.count(row.total, 'image')}"
        + (", after a PGD screen" if row.attack == "autoattack" and row.screen else "")
        for row in run.tables["attacks"].sort_values(["attack", "norm", "eps"]).itertuples()
    )
    return "; ".join(dict.fromkeys(described))
