"""A run folder's tables and report: those that were published if they are intact, or else rebuilt."""

import itertools
from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from raysearch.results.run_state import RunState
from raysearch.results.tables import tables_and_bootstrap, trials_table
from raysearch.results.unfinished import unfinished
from raysearch.store.folder import Folder
from raysearch.store.manifest import Manifest
from raysearch.store.run import open_run, spec_was_changed
from raysearch.store.schemas import TableBuilder
from raysearch.store.seals import checksum


class SavedRun:
    """A run folder that is opened for reading."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.spec, self.manifest = open_run(folder)

    @cached_property
    def state(self) -> RunState:
        return RunState(self.spec, self.manifest, self.folder)

    @cached_property
    def unfinished(self) -> list[str]:
        """From the records as they are now, which may have been damaged since the tables were written."""
        return unfinished(self.state).sentences()

    def table(self, name: str) -> pa.Table:
        published = self.published(name)
        if published is not None:
            return published
        if name == "trials":
            return trials_table(self.state)
        return self._rebuilt.table(name)

    def published(self, name: str) -> pa.Table | None:
        if not self._trusts_published:
            return None
        return read_table(self.folder, self.manifest, name)

    @property
    def has_lost_records(self) -> bool:
        """Whether the run was complete when the tables were written, and its records no longer are."""
        return self.manifest.settled and not self.manifest.unfinished and bool(self.unfinished)

    @cached_property
    def _trusts_published(self) -> bool:
        """Only a complete run's tables: records may have been restored since any others were written.

        Format 1 has no checksums, so its tables are used only if they know more than the records still do.
        """
        if self.manifest.unfinished or spec_was_changed(self.folder, self.manifest):
            return False
        return bool(self.manifest.checksums) or self.has_lost_records

    @cached_property
    def _rebuilt(self) -> TableBuilder:
        return tables_and_bootstrap(self.state)[0]


def table_file(name: str) -> str:
    return f"results/{name}.parquet"


def write_table(folder: Folder, tables: TableBuilder, name: str) -> str:
    """Returns the file's checksum."""
    stored = tables.stored_matches(name)
    if not stored:
        return _write_parts(folder, tables, name)
    # A detector's matches may be gigabytes, so a file that already holds them is left as it is.
    other_columns = tables.frame(name).drop(columns="matches").to_json()
    contents = [other_columns, [matches.checksum for matches in stored]]
    cache = stored[0].sums
    expected = str(cache.get([name, contents], lambda: np.array(_write_parts(folder, tables, name))))
    if folder.checksum(table_file(name)) == expected:
        return expected
    return _write_parts(folder, tables, name)


def _write_parts(folder: Folder, tables: TableBuilder, name: str) -> str:
    parts = tables.parts(name)
    first = next(parts)
    with (
        folder.writing(table_file(name)) as file,
        pq.ParquetWriter(file, first.schema, compression="zstd") as writer,
    ):
        for part in itertools.chain([first], parts):
            writer.write_table(part)
    return folder.checksum(table_file(name)) or ""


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
    return [name for name, sha256 in manifest.checksums.items() if folder.checksum(name) != sha256]
