"""The data, the recipe, the versions and the hardware behind the figures."""

from raysearch.report import wording
from raysearch.report.document import Facts, Section
from raysearch.report.findings import Findings
from raysearch.report.inputs import ReportData
from raysearch.selection.bootstrap import DRAWS
from raysearch.spec import Spec
from raysearch.units import duration

BOOTSTRAP = f"paired bootstrap over images, {DRAWS:,} draws"
DIGEST_LENGTH = 12


def search_provenance(findings: Findings) -> Section:
    run = findings.run
    spec = run.spec
    data = run.manifest.data
    trials = run.tables["trials"].drop_duplicates("trial_id")
    models = [model.label if model.weights else str(model) for model in spec.trained_models]
    statuses = [f"{amount:,} {status}" for status, amount in trials["status"].value_counts().items()]
    seeds = sorted({*spec.seeds, *trials["seed"]})
    devices = trials[["device", "precision"]].dropna().drop_duplicates()
    fingerprints = [f"{split} {digest[:DIGEST_LENGTH]}" for split, digest in data.fingerprints.items()]
    entries = {
        "Data": _data(run),
        "Images": ", ".join(f"{size:,} {split}" for split, size in data.sizes.items()),
        "Model": ", ".join(dict.fromkeys(models)),
        **_inputs(run),
        "Recipe": _recipe(spec),
        "Search": ", ".join([spec.search.method, *statuses]),
        "Seeds": ", ".join(map(str, seeds)),
        "Selection": _selection(run),
        "Uncertainty": f"{BOOTSTRAP}; seeds from a t distribution, paired by seed",
        "Corruptions": _corruptions(run),
        "Attacks": _attacks(run),
        "Training time": _training_time(run),
        "Trained on": "; ".join(f"{row.device}, {row.precision}" for row in devices.itertuples()),
        "Hardware": run.manifest.hardware,
        "Versions": _versions(run),
        "Data fingerprints": ", ".join(fingerprints),
        "Last started": run.manifest.updated,
    }
    return _section(entries)


def audit_provenance(findings: Findings) -> Section:
    run = findings.run
    data = run.manifest.data
    entries = {
        "Data": _data(run),
        "Images": f"{data.sizes['test']:,} test",
        "Model": "; ".join(f"{name}: {model.label}" for name, model in run.spec.references.items()),
        **_inputs(run),
        "Uncertainty": BOOTSTRAP,
        "Corruptions": _corruptions(run),
        "Attacks": _attacks(run),
        "Hardware": run.manifest.hardware,
        "Versions": _versions(run),
        "Data fingerprints": data.fingerprints["test"][:DIGEST_LENGTH],
        "Last started": run.manifest.updated,
    }
    return _section(entries)


def _section(entries: dict[str, str]) -> Section:
    known = {term: text for term, text in entries.items() if text}
    return Section("Provenance", [Facts(known)])


def _data(run: ReportData) -> str:
    data = run.manifest.data
    return f"{data.name}: {len(data.classes):,} classes, {' × '.join(map(str, data.shape))}"


def _inputs(run: ReportData) -> dict[str, str]:
    return {f"Input of {name}": line for name, line in run.manifest.interfaces.items()}


def _versions(run: ReportData) -> str:
    return ", ".join(f"{library} {version}" for library, version in run.manifest.versions.items())


def _recipe(spec: Spec) -> str:
    train = spec.train
    if train.adaptation(spec.model).keeps_backbone:
        return "a frozen backbone, whose last layer is fitted"
    return (
        f"{wording.count(train.epochs, 'epoch')}, batch {train.batch_size}, {train.optimizer}, "
        f"learning rate {train.lr:g} ({train.schedule}), weight decay {train.weight_decay:g}"
    )


def _selection(run: ReportData) -> str:
    selection = run.spec.selection
    sigmas = ", ".join(f"{sigma:g}" for sigma in selection.sigmas)
    return (
        f"{run.metric.title} on the {selection.split} split, Z = {selection.min_clean_accuracy}, "
        f"{selection.accuracy} {run.noun}, σ = {sigmas}"
    )


def _training_time(run: ReportData) -> str:
    seconds = run.tables["trials"].drop_duplicates("trial_id")["train_seconds"].sum()
    starts = run.tables.get("starts")
    if starts is None or starts.empty:
        return f"{duration(seconds)}, summed over trials"
    seconds += starts["train_seconds"].sum()
    return f"{duration(seconds)}, summed over trials and {wording.count(len(starts), 'shared start')}"


def _corruptions(run: ReportData) -> str:
    corruptions = run.manifest.corruptions
    if not corruptions:
        return ""
    parts = [corruptions.source, corruptions.name, f"{corruptions.images:,} images in each cell"]
    return ", ".join(part for part in parts if part)


def _attacks(run: ReportData) -> str:
    descriptions = []
    for row in run.tables["attacks"].sort_values(["attack", "norm", "eps"]).itertuples():
        description = f"{wording.attack_at_budget(row)} on {wording.count(row.total, 'image')}"
        if row.attack == "autoattack" and row.screen:
            description += ", after a PGD screen"
        descriptions.append(description)
    return "; ".join(dict.fromkeys(descriptions))
