"""The official corruption files that a spec asks for, and what identifies them."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from raysearch import data
from raysearch.corruptions import Official, open_official
from raysearch.data import cache
from raysearch.spec import Spec
from raysearch.spec.corruptions import CORRUPTIONS, SEVERITIES
from raysearch.store.manifest import CorruptionFacts

UNMATCHED = (
    "The corruption files are not known to show the test images. Their accuracies hold, but their rows of "
    "`outcomes` are other images than the clean ones."
)


def find_official(spec: Spec, dataset: data.Dataset, download: bool) -> Official | None:
    settings = spec.final.corruptions
    published = [name for name in settings.names if name in CORRUPTIONS] if settings else []
    if settings is None or settings.source == "generated" or not published or spec.task == "detection":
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
