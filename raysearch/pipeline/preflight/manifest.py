"""Reading the data and any official corruption files, and describing them for the manifest."""

import datetime
import platform
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from raysearch import data
from raysearch.corruptions import Official, open_official
from raysearch.data import cache
from raysearch.pipeline.preflight import given_models
from raysearch.pipeline.preflight.earlier_splits import with_earlier_splits
from raysearch.spec import Spec, code
from raysearch.spec.corruptions import CORRUPTIONS, SEVERITIES
from raysearch.spec.identity import digest
from raysearch.spec.revisions import current_revisions
from raysearch.store.description import read_descriptions
from raysearch.store.folder import Folder
from raysearch.store.inputs import file_digests
from raysearch.store.manifest import CorruptionFacts, DataFacts, Manifest, ShiftedFacts
from raysearch.store.records import checksum
from raysearch.store.splits import RecordedSplits
from raysearch.tasks.runtime import task_runtime
from raysearch.version import __version__

LIBRARIES = ("torch", "torchvision", "numpy", "pillow", "pyarrow", "pyautoattack", "timm")
UNMATCHED = (
    "The corruption files are not known to show the test images. Their accuracies hold, but their rows of "
    "`outcomes` are other images than the clean ones."
)


def read_data(spec: Spec, folder: Folder | None = None, *, download: bool = True) -> data.Dataset:
    """With the splits of the run in `folder`, if there is one."""

    def read(spec: Spec, recorded: RecordedSplits | None) -> data.Dataset:
        descriptions = read_descriptions(spec)
        given = given_models.given_by(spec, descriptions)
        given = replace(given, recorded=recorded or given.recorded)
        prepare = partial(
            task_runtime(spec.task).prepare, download=download, audit=spec.is_audit, given=given
        )
        dataset = prepare(spec.data)
        settings = given_models.data_settings(spec, descriptions, dataset)
        has_more_classes = isinstance(settings.classes, tuple) and len(settings.classes) > len(
            dataset.classes
        )
        return prepare(settings) if has_more_classes else dataset

    return read(spec, None) if folder is None else with_earlier_splits(read, spec, folder)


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
    if listing := dataset.listings.get("test"):
        facts.test_images = cache.key_of(np.sort(listing.images))
    if framing := dataset.framing:
        facts.interpolation = framing.interpolation
        facts.fit = framing.fit
        facts.crop_offset = framing.crop_offset
    return Manifest(
        updated=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        versions={"python": platform.python_version(), "raysearch": __version__}
        | {name: version(name) for name in (*LIBRARIES, *filter(find_spec, spec.extra_libraries))},
        defaults=spec.defaults,
        data=facts,
        revisions=current_revisions(),
        code={function: code.code_digest(function, spec.code) for function in spec.functions},
        files=file_digests(spec),
        folders={model.folder: _folder_digest(model.folder) for model in spec.trained_models if model.folder},
    )


def _folder_digest(folder: str) -> str:
    """Of the configuration and the weights. A trainer's state beside them does not count."""
    patterns = ("*config.json", "*.safetensors", "pytorch_model*.bin")
    files = sorted(file for pattern in patterns for file in Path(folder).glob(pattern))
    return digest([checksum(file.read_bytes()) for file in files])


def find_official(spec: Spec, dataset: data.Dataset, download: bool) -> Official | None:
    """The published corruption files, or None if the corruptions are to be generated."""
    settings = spec.final.corruptions
    published = [name for name in settings.names if name in CORRUPTIONS] if settings else []
    if settings is None or settings.source == "generated" or settings.spread or not published:
        return None
    if not spec.task_spec.has_official_corruptions:
        return None
    return open_official(
        "auto" if settings.source == "official" and not download else settings.source,
        data_name=spec.data.source,
        root=Path(spec.data.root) if spec.data.root else data.cache_folder(),
        names=published,
        classes=dataset.classes,
        shape=dataset.shape,
        labels=dataset.test.labels,
        origin=dataset.test.origin,
        images=settings.images,
        files=dataset.test_files,
    )


def corruption_facts(spec: Spec, dataset: data.Dataset, official: Official | None) -> CorruptionFacts | None:
    settings, test = spec.final.corruptions, dataset.test
    if official:
        with ThreadPoolExecutor() as pool:
            digests = pool.map(lambda name: [_digest(official, name, s) for s in SEVERITIES], official.names)
            return CorruptionFacts(
                source="official",
                name=official.name,
                fingerprint=official.fingerprint,
                images=len(official),
                is_paired=official.layout.is_matched,
                digests=dict(zip(official.names, digests, strict=True)),
            )
    if settings is None:
        return None
    images = min(settings.images or len(test), len(test))
    return CorruptionFacts(source="generated", fingerprint=test.fingerprint, images=images)


def _digest(official: Official, name: str, severity: int) -> str:
    """A cell is read again only if one of its files may have changed."""
    key = cache.key_of("cell", official.fingerprint, severity, official.cell_stamp(name, severity))
    return str(cache.remembered(key, lambda: np.array(official.cell_digest(name, severity))))
