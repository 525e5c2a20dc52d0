"""A run's tables: those that were published where they can be trusted, and otherwise rebuilt."""

from functools import cached_property

import pyarrow as pa

from raysearch.state import RunState, unfinished
from raysearch.store.folder import Folder
from raysearch.store.published import read_table
from raysearch.store.run import open_run, spec_was_changed
from raysearch.tables.build import build_tables, trials_table


class SavedRun:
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
        return trials_table(self.state) if name == "trials" else self._rebuilt[name]

    def published(self, name: str) -> pa.Table | None:
        return read_table(self.folder, self.manifest, name) if self._trusts_published else None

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
    def _rebuilt(self) -> dict[str, pa.Table]:
        return build_tables(self.state)
