"""Writing the tables and the report from the records."""

import json
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from raysearch.passwords import without_passwords
from raysearch.report import VERDICT_FILE, WriteUp, write_up
from raysearch.results.progress import Unfinished, unfinished
from raysearch.results.run_state import RunState
from raysearch.results.saved import SavedRun, table_file, to_parquet, write_files
from raysearch.results.tables import table_schemas, tables_and_bootstrap
from raysearch.store.folder import Folder
from raysearch.store.lease import hold_lease, live_lease
from raysearch.store.run import write_manifest

PREVIEW = "report-so-far.html"


@dataclass(frozen=True)
class Published:
    """A report that has been written, with its verdict and the work that it still lacks."""

    folder: Folder
    report: str
    """The page's name in the run folder."""
    written: WriteUp
    unfinished: Unfinished

    @property
    def verdict(self) -> list[str]:
        return self.written.verdict

    @property
    def as_json(self) -> dict[str, Any]:
        verdict: dict[str, Any] = json.loads(self.written.files[VERDICT_FILE])
        return verdict


def publish(state: RunState) -> Published:
    """For the holder of the lease. The manifest comes last, so a run is finished only with its report."""
    tables, bootstrapped = tables_and_bootstrap(state)
    left, manifest = unfinished(state), state.manifest
    report = _write_up(state, tables, left, bootstrapped)
    files = {table_file(name): to_parquet(table) for name, table in tables.items()}
    manifest.checksums = write_files(state.folder, files | _encoded(report))
    manifest.unfinished, manifest.settled = left.sentences(), True
    write_manifest(state.folder, manifest)
    state.folder.delete(PREVIEW)
    return Published(state.folder, "report.html", report, left)


def publish_again(folder: Folder) -> Published:
    """`raysearch report`. It never replaces tables with ones that know less."""
    run = SavedRun(folder)  # Before the lease, which must not be left in a folder that is no run.
    if live_lease(folder):  # The driver may publish at any moment, so its files are left to it.
        tables, bootstrapped = tables_and_bootstrap(run.state)
        report = _write_up(run.state, tables, left := unfinished(run.state), bootstrapped)
        folder.write(PREVIEW, report.files["report.html"].encode())
        return Published(folder, PREVIEW, report, left)
    with hold_lease(folder):
        run = SavedRun(folder)
        if not run.has_lost_records or run.published("trials") is None:
            return publish(run.state)
        tables = {name: run.table(name) for name in table_schemas()}
        report = _write_up(run.state, tables, left := unfinished(run.state), None)
        written = write_files(folder, _encoded(report))
        if run.manifest.checksums:
            run.manifest.checksums |= written
            write_manifest(folder, run.manifest)
        return Published(folder, "report.html", report, left)


def _write_up(
    state: RunState, tables: dict[str, pa.Table], left: Unfinished, bootstrapped: pd.DataFrame | None
) -> WriteUp:
    frames = {name: table.to_pandas() for name, table in tables.items()}
    location = without_passwords(state.folder.location)
    return write_up(
        state.spec, state.manifest, frames, left.sentences(), chances=bootstrapped, location=location
    )


def _encoded(report: WriteUp) -> dict[str, bytes]:
    return {name: text.encode() for name, text in report.files.items()}
