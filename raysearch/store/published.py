"""The tables and the report in a run folder. The manifest holds their checksums."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.parquet as pq

from raysearch.store.folder import Folder
from raysearch.store.manifest import Manifest
from raysearch.store.records import checksum


def table_file(name: str) -> str:
    return f"results/{name}.parquet"


def to_parquet(table: pa.Table) -> bytes:
    buffer = pa.BufferOutputStream()
    pq.write_table(table, buffer, compression="zstd")
    return bytes(buffer.getvalue().to_pybytes())


def write_files(folder: Folder, files: Mapping[str, bytes]) -> dict[str, str]:
    """Returns their checksums."""
    for name, content in files.items():
        folder.write(name, content)
    return {name: checksum(content) for name, content in files.items()}


def read_table(folder: Folder, manifest: Manifest, name: str) -> pa.Table | None:
    """None unless it is the table that was last published. Format 1 has no checksums to tell that by."""
    content = folder.read(table_file(name))
    if not manifest.settled or content is None:
        return None
    if manifest.checksums and manifest.checksums.get(table_file(name)) != checksum(content):
        return None
    try:
        return pq.ParquetFile(pa.BufferReader(content)).read()
    except (pa.ArrowException, OSError):
        return None


def stale_files(folder: Folder, manifest: Manifest, is_complete: bool) -> list[str]:
    """What is missing, or not as it was published, of the tables and the report.

    `is_complete` says whether the records now hold all that the spec asks for.
    """
    if not manifest.settled or (is_complete and manifest.unfinished):
        return ["results/", "report.html", "report.md"]
    if not manifest.checksums:
        return [] if folder.exists("report.md") else ["report.md"]
    return [
        name for name, sha256 in manifest.checksums.items() if checksum(folder.read(name) or b"") != sha256
    ]
