"""The files at the top of a run folder: the spec, the manifest and the tables."""

import contextlib
import json
import os
from collections.abc import Iterable, Mapping

import pyarrow as pa
import pyarrow.parquet as pq

from raysearch.errors import InputError
from raysearch.spec import Spec, dump_spec, load_spec
from raysearch.spec.document import parse
from raysearch.store.folder import Folder
from raysearch.store.manifest import FORMAT, Manifest

MANIFEST, SPEC = "manifest.json", "spec.yaml"


class DamagedManifest(InputError):
    """`run` writes a new one; every other command needs it."""


def read_manifest(folder: Folder) -> Manifest | None:
    try:
        content = folder.read(MANIFEST)
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error}") from None
    if content is None:
        return None
    try:
        values = json.loads(content)
        if (found := values["format"]) <= FORMAT:
            return Manifest.model_validate(values)
    except (ValueError, KeyError, TypeError):
        raise DamagedManifest(f"{folder}/{MANIFEST} is damaged. `raysearch run` writes it again.") from None
    raise InputError(
        f"{folder} has format {found}, and this raysearch reads up to {FORMAT}. Upgrade raysearch."
    )


def write_manifest(folder: Folder, manifest: Manifest) -> None:
    folder.write(MANIFEST, manifest.model_dump_json(indent=2).encode())


def open_run(folder: Folder, overrides: Iterable[str] = ()) -> tuple[Spec, Manifest]:
    manifest = read_manifest(folder)
    content = manifest and folder.read(SPEC)
    if not manifest or not content:
        raise InputError(f"{folder} is not a run folder: it needs {MANIFEST} and {SPEC}.")
    try:
        spec = load_spec(saved := parse(content, SPEC) or {})
    except (InputError, TypeError) as error:
        raise InputError(f"{folder}/{SPEC} is damaged ({error}). `raysearch run` writes it again.") from None
    if overrides := list(overrides):
        spec = load_spec(saved, overrides)
    if spec.code and not os.path.isdir(spec.code):  # The project moved, or this was a job. Digests guard it.
        spec = spec.model_copy(update={"code": os.getcwd()})
    return spec, manifest


def write_spec(folder: Folder, spec: Spec) -> None:
    folder.write(SPEC, dump_spec(spec).encode())


def write_tables(folder: Folder, tables: Mapping[str, pa.Table]) -> None:
    for name, table in tables.items():
        buffer = pa.BufferOutputStream()
        pq.write_table(table, buffer, compression="zstd")
        folder.write(f"results/{name}.parquet", buffer.getvalue().to_pybytes())


def read_table(folder: Folder, name: str) -> pa.Table | None:
    """None if the file is missing or damaged: tables can always be rebuilt from the records."""
    try:
        return pq.ParquetFile(pa.BufferReader(folder.read(f"results/{name}.parquet") or b"")).read()
    except (pa.ArrowInvalid, OSError):
        return None


def earlier_manifest(folder: Folder) -> Manifest | None:
    """For a run about to start here. Refuses a folder in which it would overwrite somebody's files."""
    with contextlib.suppress(DamagedManifest):
        if manifest := read_manifest(folder):
            return manifest
    taken = next(filter(folder.exists, (MANIFEST, SPEC, "report.md", "report.html")), None)
    if taken and not folder.sizes("scores/data"):
        raise InputError(
            f"{folder} is not a run folder, and its {taken} would be replaced. Choose another --out."
        )
    return None
