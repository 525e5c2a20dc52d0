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
from raysearch.store.seals import checksum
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
    read = partial(_read_data, download=download)
    if folder is None:
        return read(spec, None)
    return with_earlier_splits(read, spec, folder)


def _read_data(spec: Spec, recorded: RecordedSplits | None, *, download: bool) -> data.Dataset:
    descriptions = read_descriptions(spec)
    given = given_models.given_by(spec, descriptions)
    if recorded:
        given = replace(given, recorded=recorded)
    prepare = partial(task_runtime(spec.task).prepare, download=download, audit=spec.is_audit, given=given)
    dataset = prepare(spec.data)

    # An audited model may know more classes than the images show.
    settings = given_models.data_settings(spec, descriptions, dataset)
    if isinstance(settings.classes, tuple) and len(settings.classes) > len(dataset.classes):
        return prepare(settings)
    return dataset


def describe(spec: Spec, dataset: data.Dataset) -> Manifest:
    """The part of the manifest that trial ids depend on."""
    return Manifest(
        updated=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        versions=_versions(spec),
        defaults=spec.defaults,
        data=_data_facts(dataset),
        revisions=current_revisions(),
        code={function: code.code_digest(function, spec.code) for function in spec.functions},
        files=file_digests(spec),
        folders={model.folder: _folder_digest(model.folder) for model in spec.trained_models if model.folder},
    )


def _versions(spec: Spec) -> dict[str, str]:
    versions = {"python": platform.python_version(), "raysearch": __version__}
    installed_extras = [name for name in spec.extra_libraries if find_spec(name)]
    for name in (*LIBRARIES, *installed_extras):
        versions[name] = version(name)
    return versions


def _data_facts(dataset: data.Dataset) -> DataFacts:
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
        warnings=list(dataset.warnings),
        task=dataset.task,
        category_ids=list(dataset.category_ids),
    )
    for name, shifted in dataset.shifted.items():
        facts.shifted[name] = ShiftedFacts(
            size=len(shifted.images), validation=shifted.validation, fingerprint=shifted.images.fingerprint
        )
    if "test" in dataset.listings:
        facts.test_images = cache.key_of(np.sort(dataset.listings["test"].images))
    if dataset.framing:
        facts.interpolation = dataset.framing.interpolation
        facts.fit = dataset.framing.fit
        facts.crop_offset = dataset.framing.crop_offset
    return facts


def _folder_digest(folder: str) -> str:
    """Of the configuration and the weights. A trainer's state beside them does not count."""
    patterns = ("*config.json", "*.safetensors", "pytorch_model*.bin")
    files = sorted(file for pattern in patterns for file in Path(folder).glob(pattern))
    return digest([checksum(file.read_bytes()) for file in files])


def find_official(spec: Spec, dataset: data.Dataset, download: bool) -> Official | None:
    """The published corruption files, or None if the corruptions are to be generated."""
    settings = spec.final.corruptions
    if settings is None or settings.source == "generated" or settings.spread:
        return None
    published = [name for name in settings.names if name in CORRUPTIONS]
    if not published or not spec.task_spec.has_official_corruptions:
        return None
    source = settings.source
    if source == "official" and not download:
        source = "auto"
    return open_official(
        source,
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
    if official:
        return _official_facts(official)
    settings = spec.final.corruptions
    if settings is None:
        return None
    images = len(dataset.test)
    if settings.images:
        images = min(settings.images, images)
    return CorruptionFacts(source="generated", fingerprint=dataset.test.fingerprint, images=images)


def _official_facts(official: Official) -> CorruptionFacts:
    def digests_of(name: str) -> list[str]:
        return [_cell_digest(official, name, severity) for severity in SEVERITIES]

    with ThreadPoolExecutor() as pool:
        digests = dict(zip(official.names, pool.map(digests_of, official.names), strict=True))
    return CorruptionFacts(
        source="official",
        name=official.name,
        fingerprint=official.fingerprint,
        images=len(official),
        is_paired=official.layout.is_matched,
        digests=digests,
    )


def _cell_digest(official: Official, name: str, severity: int) -> str:
    """A cell is read again only if one of its files may have changed."""
    key = cache.key_of("cell", official.fingerprint, severity, official.cell_stamp(name, severity))
    return str(cache.remembered(key, lambda: np.array(official.cell_digest(name, severity))))
