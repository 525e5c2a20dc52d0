"""Everything that can be read and checked before Ray starts. The run folder is not touched."""

import datetime
import platform
from importlib.metadata import version

import torch

from raysearch import data
from raysearch.errors import InputError
from raysearch.evaluation.context import RunContext
from raysearch.evaluation.scoring import corrupted
from raysearch.pipeline import given_models
from raysearch.pipeline.corruption_files import UNMATCHED, corruption_facts, find_official
from raysearch.spec import Configuration, Spec, code
from raysearch.spec.augment import Transform, leaves
from raysearch.spec.revisions import current_revisions
from raysearch.store.folder import Folder, read_file
from raysearch.store.inputs import file_digests
from raysearch.store.manifest import DataFacts, Manifest, ShiftedFacts
from raysearch.training.hardware import describe_error
from raysearch.training.initialize import find_head
from raysearch.training.trainer import make_augmenter, make_model
from raysearch.version import __version__

LIBRARIES = ("torch", "torchvision", "numpy", "pillow", "pyarrow", "pyautoattack", "timm")
CHECKPOINTS_AT_ONCE = 16
SCORE_BYTES = 32 * 1024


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
        sizes={name: len(split) for name, split in splits.items()},
        fingerprints={name: split.fingerprint for name, split in splits.items()},
        shifted={
            name: ShiftedFacts(
                size=len(own.images), validation=own.validation, fingerprint=own.images.fingerprint
            )
            for name, own in dataset.shifted.items()
        },
        warnings=list(dataset.warnings),
    )
    return Manifest(
        updated=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        versions={"python": platform.python_version(), "raysearch": __version__}
        | {name: version(name) for name in LIBRARIES},
        data=facts,
        revisions=current_revisions(),
        code={function: code.code_digest(function, spec.code) for function in spec.functions},
        files=file_digests(spec),
    )


def gather(spec: Spec, folder: Folder, *, download_corruptions: bool = True) -> tuple[RunContext, Manifest]:
    sources = code.collect(spec.functions, spec.code)
    if spec.code:
        code.activate(sources, spec.code)
    given_models.check_weights_files(spec)
    dataset = data.prepare(spec.data, audit=spec.is_audit)
    manifest = describe(spec, dataset)
    official = find_official(spec, dataset, download_corruptions)
    exported = {name: read_file(model.file) for name, model in spec.references.items() if model.file}
    framings = given_models.own_framings(spec, dataset)
    context = RunContext(folder, spec, dataset, manifest.data, official, sources, exported, framings)
    manifest.corruptions = corruption_facts(spec, dataset, official)
    if official and not official.layout.is_matched:
        manifest.data.warnings.append(UNMATCHED)
    manifest.references = {
        name: given_models.reference_key(context, manifest, name) for name in spec.finished_models
    }
    manifest.starting_weights = given_models.starting_weights(context, manifest)
    manifest.data.warnings += given_models.model_warnings(spec, dataset)
    _try_own_corruptions(spec, dataset)
    return context, manifest


def _try_own_corruptions(spec: Spec, dataset: data.Dataset) -> None:
    for name in set(spec.corruption_names) & set(spec.functions):
        try:
            next(corrupted(dataset.train.batches(2, "cpu", stop=2), name, 1))
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"`{name}` fails on two images: {describe_error(error)}. It is called as "
                "function(images, severity=..., generator=...)."
            ) from error


def rehearse(context: RunContext) -> int:
    """Put two images through each model and augmentation. Returns the bytes of one set of weights."""
    spec, dataset, size = context.spec, context.data, 0
    images, _ = next(dataset.train.batches(2, "cpu", stop=2))
    models = {(each.train.dropblock, not each.train.balance, each.train.head): each for each in spec.examples}
    for example in models.values():
        with torch.random.fork_rng(devices=[]):
            model = make_model(spec.model, example, dataset)
        size = sum(tensor.nbytes for tensor in model.state_dict().values())
        if example.train.head == "fitted":
            find_head(model, len(dataset.classes))
    for example in {
        _outside_steps(each): each for each in reversed(spec.examples) if _outside_steps(each)
    }.values():
        try:
            make_augmenter(example, dataset)(images, torch.Generator())
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"{example.settings['augment']} fails on two images: {describe_error(error)}"
            ) from error
    return size


def _outside_steps(configuration: Configuration) -> tuple[str, ...]:
    """What tells apart the steps that are not raysearch's own, and so may fail."""
    transforms = [repr(step) for step in leaves(configuration.augment) if isinstance(step, Transform)]
    return (*configuration.functions, *transforms)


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
