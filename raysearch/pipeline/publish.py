"""Writing the tables and the report from the records."""

import itertools
import json
from dataclasses import dataclass
from typing import Any

import pandas as pd

from raysearch.passwords import without_passwords
from raysearch.report import VERDICT_FILE, WriteUp, write_up
from raysearch.results.progress import Watcher
from raysearch.results.run_state import RunState
from raysearch.results.saved import SavedRun, table_file, write_files, write_table
from raysearch.results.tables import table_schemas, tables_and_bootstrap
from raysearch.results.unfinished import Unfinished, unfinished
from raysearch.store.folder import Folder
from raysearch.store.lease import hold_lease, live_lease
from raysearch.store.run import write_manifest
from raysearch.store.schemas import TableBuilder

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


def publish(state: RunState, watcher: Watcher) -> Published:
    """For the holder of the lease. The manifest comes last, so a run is finished only with its report."""
    tables, report, left = _from_records(state, watcher)
    folder = state.folder
    manifest = state.manifest
    checksums = {table_file(name): write_table(folder, tables, name) for name in table_schemas()}
    manifest.checksums = checksums | write_files(folder, _encoded(report))
    state.records.sums.save()
    manifest.unfinished = left.sentences()
    manifest.settled = True
    write_manifest(folder, manifest)
    folder.delete(PREVIEW)
    return Published(folder, "report.html", report, left)


def publish_again(folder: Folder, watcher: Watcher | None = None) -> Published:
    """`raysearch report`. It never replaces tables with ones that know less."""
    run = SavedRun(folder)  # Before the lease, which must not be left in a folder that is no run.
    if live_lease(folder):  # The driver may publish at any moment, so its files are left to it.
        _, report, left = _from_records(run.state, watcher or Watcher())
        folder.write(PREVIEW, report.files["report.html"].encode())
        return Published(folder, PREVIEW, report, left)
    with hold_lease(folder):
        run = SavedRun(folder)
        if not run.has_lost_records or run.published("trials") is None:
            return publish(run.state, watcher or Watcher())
        return _publish_from_tables(run)


def _publish_from_tables(run: SavedRun) -> Published:
    """Only the report, for a run whose tables know more than its records still do."""
    frames = {name: run.table(name).to_pandas() for name in table_schemas()}
    left = unfinished(run.state)
    report = _write_up(run.state, frames, left, None)
    checksums = write_files(run.folder, _encoded(report))
    if run.manifest.checksums:
        run.manifest.checksums |= checksums
        write_manifest(run.folder, run.manifest)
    return Published(run.folder, "report.html", report, left)


def _from_records(state: RunState, watcher: Watcher) -> tuple[TableBuilder, WriteUp, Unfinished]:
    count = itertools.count(1)
    state.records.sums.on_new = lambda: watcher.summed(next(count))
    tables, bootstrapped = tables_and_bootstrap(state)
    frames = {name: tables.frame(name) for name in table_schemas()}
    left = unfinished(state)
    return tables, _write_up(state, frames, left, bootstrapped), left


def _write_up(
    state: RunState, frames: dict[str, pd.DataFrame], left: Unfinished, bootstrapped: pd.DataFrame | None
) -> WriteUp:
    location = without_passwords(state.folder.location)
    return write_up(
        state.spec, state.manifest, frames, left.sentences(), chances=bootstrapped, location=location
    )


def _encoded(report: WriteUp) -> dict[str, bytes]:
    return {name: text.encode() for name, text in report.files.items()}
