"""Progress as a live table, or as plain lines where there is no terminal."""

import sys
import time
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from raysearch.cli.tables import progress_line, progress_view
from raysearch.results.progress import Progress, Watcher

PLAIN_SECONDS = 30
"""Without a terminal, a line is printed when a trial ends, and otherwise this often."""
QUIET_SUMS = 20
"""A report with fewer sums than this is written too soon to need a line."""


class LiveWatcher(Watcher):
    """Shows a run's progress in the terminal."""

    def __init__(self, *, plain: bool = False) -> None:
        """`plain` prints lines even in a terminal, where a live table would hide a debugger's prompt."""
        super().__init__()
        self._plain = plain
        # Bound now, because standard output goes to Ray's log while Ray runs.
        self._console = Console(file=sys.stdout, markup=False, highlight=False, emoji=False)
        self._live = Live(console=self._console, transient=True, redirect_stdout=False, redirect_stderr=False)
        self._last_milestone: object = None
        self._last_printed = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._live.stop()

    def show_note(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)

    def show_warning(self, text: str) -> None:
        self._console.print(f"Warning: {text}", style="yellow", soft_wrap=True)

    def search(self, progress: Progress) -> None:
        self._show(progress_view(progress), progress_line(progress), progress.ended)

    def final(self, done: int, total: int) -> None:
        line = f"Final stage: {done} of {total} tasks done."
        self._show(Group(Text(line), ProgressBar(total, done, width=60)), line, done == total)

    def summed(self, done: int) -> None:
        line = f"Report: {done:,} sums over the detectors' matches done. They are kept for the next report."
        if done >= QUIET_SUMS:
            self._show(Text(line), line, "sums")

    def _show(self, view: RenderableType, line: str, milestone: object) -> None:
        """Without a live table, `line` is printed whenever the `milestone` changes, and now and then."""
        if self._console.is_interactive and not self._plain:
            self._live.start()
            self._live.update(view)
        elif milestone != self._last_milestone or time.monotonic() - self._last_printed >= PLAIN_SECONDS:
            self._last_milestone = milestone
            self._last_printed = time.monotonic()
            self.note(line)
