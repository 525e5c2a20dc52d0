"""Everything that can be read and checked before Ray starts. The run folder is not touched."""

import datetime
import platform
from importlib.metadata import version

from raysearch import data
from raysearch.errors import InputError
from raysearch.evaluation.context import RunContext
from raysearch.pipeline import given_models
from raysearch.pipeline.checks import checked
from raysearch.pipeline.corruption_files import UNMATCHED, corruption_facts, find_official
from raysearch.pipeline.rehearse import try_own_corruptions
from raysearch.spec import Spec, code
from raysearch.spec.revisions import current_revisions
from raysearch.store.description import read_descriptions
from raysearch.store.folder import Folder, read_file
from raysearch.store.inputs import file_digests
from raysearch.store.manifest import DataFacts, Manifest, ShiftedFacts
from raysearch.training.tasks import task_named
from raysearch.version import __version__

LIBRARIES = ("torch", "torchvision", "numpy", "pillow", "pyarrow", "pyautoattack", "timm")
TASK_LIBRARIES = {"detection": ("pycocotools",)}
CHECKPOINTS_AT_ONCE = 16
SCORE_BYTES = 32 * 1024


def read_data(spec: Spec, *, download: bool = True) -> data.Dataset:
    given = given_models.given_by(spec, read_descriptions(spec))
    return task_named(spec.task).prepare(spec.data, download=download, audit=spec.is_audit, given=given)


def describe(spec: Spec, dataset: data.Dataset) -> Manifest:
    """The part of the manifest that trial ids depend on."""
    splits = {name: dataset.split(name) for name in ("train", "validation", "test")}
    facts = DataFacts(
        name=dataset.name,
        classes=list(dataset.classes),
        shape=dataset.shape,
        mean=list(dataset.mean),
        std=list(dataset.std),
        crop_fraction=dataset.crop_fraction,
        bit_depth=dataset.bit_depth,
        sizes={name: len(split) for name, split in splits.items()},
        fingerprints={name: split.fingerprint for name, split in splits.items()},
        shifted={
            name: ShiftedFacts(
                size=len(own.images), validation=own.validation, fingerprint=own.images.fingerprint
            )
            for name, own in dataset.shifted.items()
        },
        warnings=list(dataset.warnings),
        task=dataset.task,
        category_ids=list(dataset.category_ids),
    )
    return Manifest(
        updated=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        versions={"python": platform.python_version(), "raysearch": __version__}
        | {name: version(name) for name in (*LIBRARIES, *TASK_LIBRARIES.get(spec.task, ()))},
        defaults=spec.defaults,
        data=facts,
        revisions=current_revisions(),
        code={function: code.code_digest(function, spec.code) for function in spec.functions},
        files=file_digests(spec),
    )


@code.no_exit()
def gather(spec: Spec, folder: Folder, *, download_corruptions: bool = True) -> tuple[RunContext, Manifest]:
    sources = code.collect(spec.functions, spec.code)
    if spec.code:
        code.activate(sources, spec.code)
    given_models.check_weights_files(spec)
    dataset, descriptions = checked(spec, read_data(spec)), read_descriptions(spec)
    given_models.check_original(spec, dataset, descriptions)
    manifest = describe(spec, dataset)
    official = find_official(spec, dataset, download_corruptions)
    exported = {name: read_file(model.file) for name, model in spec.references.items() if model.file}
    framings = given_models.own_framings(spec, dataset, descriptions)
    context = RunContext(
        folder, spec, dataset, manifest.data, official, sources, exported, framings, descriptions
    )
    manifest.corruptions = corruption_facts(spec, dataset, official)
    if official and not official.layout.is_matched:
        manifest.data.warnings.append(UNMATCHED)
    manifest.references = {
        name: given_models.reference_key(context, manifest, name) for name in spec.finished_models
    }
    given_models.check_normalisation(spec)  # After loading, since weights that do not fit come first.
    manifest.starting_weights = given_models.starting_weights(context, manifest)
    manifest.data.warnings += given_models.model_warnings(spec, dataset, descriptions)
    try_own_corruptions(spec, dataset)
    return context, manifest


def disk_needed(trials: int, weight_bytes: int) -> int:
    """Every trial's weights, and checkpoints in flight: weights, up to two optimiser states, and a draft."""
    return trials * (weight_bytes + SCORE_BYTES) + min(trials, CHECKPOINTS_AT_ONCE) * 4 * weight_bytes


def check_room(folder: Folder, needed: int) -> None:
    free = folder.free_bytes()
    if free is not None and free < needed:
        raise InputError(
            f"The trials need about {needed / 1e9:.2f} GB and {folder} has {free / 1e9:.2f} GB free. "
            "Make room, or choose another `--out`."
        )
