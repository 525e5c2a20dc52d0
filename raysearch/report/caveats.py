"""What a reader must know before quoting the figures, and where they came from."""

from collections.abc import Iterator

from raysearch.report import wording
from raysearch.report.advice import collapsed, uneven
from raysearch.report.document import Bullets, Facts, Item, Section
from raysearch.report.run import Run
from raysearch.selection.bootstrap import DRAWS


def caveats(run: Run) -> Section:
    found = [
        *run.unfinished,
        *run.manifest.data.warnings,
        *_selection(run),
        *_corruptions(run),
        *_attacks(run),
    ]
    return Section("Caveats", [Bullets([Item(text) for text in found])] if found else [])


def _selection(run: Run) -> Iterator[str]:
    if run.spec.selection.split == "test":
        yield (
            "Models were selected on the test set, as in the Patch Gaussian paper. The picks' clean and "
            "Gaussian test accuracies are biased upward, and the intervals do not correct for that."
        )
    elif run.picks:
        yield "A pick's validation scores are biased upward, because they chose it. Quote the test figures."
    if seeds := {pick.seeds for pick in run.picks}:
        if 1 in seeds:
            yield "With one seed, training noise is not covered: another seed may give another pick."
        if 2 in seeds:
            yield "Two seeds say little about training noise, so intervals can be very wide, or too narrow."
    if run.spec.data.group_by:
        yield "Intervals treat images as independent. Images of one group are not, so they may be too narrow."
    if run.spec.search.early_stopping:
        yield "Early stopping favours weak augmentation, which learns faster at first."
    if run.spec.selection.accuracy == "overall" and (found := collapsed(run)) and not uneven(run):
        yield f"{found} With these even classes that earns only chance accuracy, as under accuracy: balanced."
    if run.spec.selection.metric == "pgd" and _balanced_first(run):
        yield "PGD accuracy of a model with threat_model: after_balancing is attacked after balancing."


def _balanced_first(run: Run) -> bool:
    return "after_balancing" in run.spec.model_dump_json(include={"train", "families"})


def _corruptions(run: Run) -> Iterator[str]:
    if run.tables["corruptions"]["source"].isin(["generated"]).any():
        yield (
            "The corruptions were generated from this test set. Do not set their figures beside published "
            "ones from the official files."
        )
    errors = run.tables["corruption_errors"]
    normalizer = errors[errors["family"] == run.normalizer]
    flawless = normalizer.groupby("corruption")["error"].max().loc[lambda error: error == 0].index
    if len(flawless):
        yield (
            f"CE is undefined for {wording.listing(flawless)}, and so is any mCE that includes it: "
            f"{run.normalizer}, whose errors it divides by, made none."
        )
    elif len(errors) and normalizer.empty:
        yield "There is no mCE: the model whose errors it divides by has not been evaluated."
    elif len(errors) and run.tables["summary"]["mce"].isna().all():
        yield "There is no mCE: it needs all 15 corruptions at all five severities."


def _attacks(run: Run) -> Iterator[str]:
    attacks = run.tables["attacks"]
    if len(after := attacks[attacks["threat_model"] == "after_balancing"]):
        yield (
            f"Attacked after balancing: {wording.listing(after['family'].unique())}. The perturbation was added "
            "to the balanced image, not to the input, so these figures cannot be compared with the others."
        )
    if len(other := attacks[attacks["standard"].isin([False])]):
        names = dict.fromkeys(wording.attack(row) for row in other.itertuples())
        yield f"Non-standard attack: {wording.listing(names)}. Do not compare it with standard AutoAttack figures."
    for row in attacks.dropna(subset="warnings").drop_duplicates(["family", "warnings"]).itertuples():
        if row.warnings:
            yield f"The attack on {row.family} warned: {row.warnings}"


def provenance(run: Run) -> Section:
    spec, manifest, data = run.spec, run.manifest, run.manifest.data
    trials, attacks = run.tables["trials"].drop_duplicates("trial_id"), run.tables["attacks"]
    train, corruptions = spec.train, manifest.corruptions
    statuses = trials["status"].value_counts()
    devices = trials[["device", "precision"]].dropna().drop_duplicates()
    attacked = attacks.sort_values(["attack", "norm", "eps"]).itertuples()
    entries = {
        "Data": f"{data.name}: {len(data.classes):,} classes, {' × '.join(map(str, data.shape))}",
        "Images": ", ".join(f"{size:,} {split}" for split, size in data.sizes.items()),
        "Model": str(spec.model),
        "Recipe": f"{wording.count(train.epochs, 'epoch')}, batch {train.batch_size}, {train.optimizer}, "
        f"learning rate {train.lr:g} ({train.schedule}), weight decay {train.weight_decay:g}",
        "Search": ", ".join([spec.search.method, *(f"{n:,} {status}" for status, n in statuses.items())]),
        "Seeds": ", ".join(map(str, sorted({*spec.seeds, *trials["seed"]}))),
        "Selection": f"{run.metric} on the {spec.selection.split} split, Z = {spec.selection.min_clean_accuracy}, "
        f"{spec.selection.accuracy} accuracy, σ = {', '.join(f'{sigma:g}' for sigma in spec.selection.sigmas)}",
        "Uncertainty": f"paired bootstrap over images, {DRAWS:,} draws; seed noise from a t distribution",
        "Corruptions": f"{corruptions.source} {corruptions.name}".strip() + f", {corruptions.images:,} images"
        if corruptions
        else "",
        "Attacks": "; ".join(
            dict.fromkeys(
                f"{wording.attack_at_budget(row)} on {row.total:,} images"
                + (", after a PGD screen" if row.attack == "autoattack" and row.screen else "")
                for row in attacked
            )
        ),
        "Training time": f"{wording.duration(trials['train_seconds'].sum())}, summed over trials",
        "Trained on": "; ".join(f"{row.device}, {row.precision}" for row in devices.itertuples()),
        "Hardware": manifest.hardware,
        "Versions": ", ".join(f"{library} {version}" for library, version in manifest.versions.items()),
        "Data fingerprints": ", ".join(
            f"{split} {digest[:12]}" for split, digest in data.fingerprints.items()
        ),
        "Last started": manifest.updated,
    }
    return Section("Provenance", [Facts({term: text for term, text in entries.items() if text})])
