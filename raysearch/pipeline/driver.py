"""The process in charge of a run: it holds the lease, and starts Ray once there is work for it."""

import contextlib
import signal
import tempfile
import threading
from collections.abc import Iterator
from importlib.metadata import version
from typing import TYPE_CHECKING, TextIO

from raysearch.errors import Interrupted
from raysearch.evaluation import Materials
from raysearch.pipeline.prepare import check_room, disk_needed, rehearse
from raysearch.pipeline.publish import publish
from raysearch.spec.evaluations import DATA
from raysearch.store.folder import PARTIAL, Folder
from raysearch.store.lease import Running, hold_lease
from raysearch.store.manifest import Manifest
from raysearch.store.records import Score
from raysearch.store.run import write_manifest, write_spec
from raysearch.tables import Ledger, Progress, Watcher
from raysearch.tables.finalists import missing_jobs

if TYPE_CHECKING:
    from raysearch.cluster.workforce import Workforce

LOG = "ray.log"


class Driver(contextlib.ExitStack):
    def __init__(
        self, materials: Materials, manifest: Manifest, address: str | None, watcher: Watcher
    ) -> None:
        super().__init__()
        self._materials, self._address, self._watcher = materials, address, watcher
        self._running: Running = {}
        self._workforce: Workforce | None = None
        self._ray = contextlib.ExitStack()
        with contextlib.ExitStack() as opening:
            opening.enter_context(_stop_on_sigterm())
            opening.enter_context(hold_lease(materials.folder, self._running.copy))
            self.ledger = Ledger(materials.spec, manifest, materials.folder)
            self.push(opening.pop_all())
        self.push(self._ray)

    def search(self) -> None:
        ledger = self.ledger
        progress = Progress.of(ledger, {})
        to_do, total = (
            progress.left + progress.ended.get("failed", 0),
            progress.left + sum(progress.ended.values()),
        )
        self._name_damage()
        self._watcher.note(f"Search: {total} trials, {total - to_do} already done.")
        if to_do:
            check_room(ledger.folder, disk_needed(to_do, rehearse(self._materials)))
            self._hire().search(ledger, self._running)
            ledger.gather()

    def final_stage(self) -> None:
        jobs = missing_jobs(self.ledger)
        self._name_damage()
        if jobs:
            self._hire().evaluate(self.ledger, jobs)

    def publish(self) -> None:
        self._ray.close()
        if self._workforce is None:
            self._claim()
        publish(self.ledger, settle=True)

    def _hire(self) -> "Workforce":
        """Start or join Ray and check it. Only then does the new spec replace the folder's."""
        if self._workforce is None:
            from raysearch.cluster.session import ray_session

            log = self._ray.enter_context(_log_file(self.ledger.folder))
            private = self._ray.enter_context(ray_session(self._address, log))
            from raysearch.cluster.workforce import Workforce

            self._workforce = Workforce(self._materials, self._watcher, private=private)
            self._watcher.note(f"Ray: {self._workforce}.")
            self.ledger.manifest.hardware = str(self._workforce)
            self.ledger.manifest.versions |= {name: version(name) for name in ("ray", "optuna")}
            self._claim()
        return self._workforce

    def _claim(self) -> None:
        ledger, folder = self.ledger, self.ledger.folder
        ledger.manifest.settled = False
        for split in ("validation", "test"):
            if ledger.labels(split) is None:
                evaluation, labels = ledger.wanted.labels(split), self._materials.data.split(split).labels
                score = Score.of(evaluation, details={"labels": labels.tolist()})
                ledger.records.save_score(DATA.key, score)
        write_manifest(folder, ledger.manifest)
        write_spec(folder, ledger.spec)
        for name in folder.sizes("trials"):
            if name.endswith(PARTIAL):  # Left by a worker that was killed as it wrote.
                folder.delete(name)

    def _name_damage(self) -> None:
        while self.ledger.records.damaged:
            self._watcher.warn(
                f"{self.ledger.folder}/{self.ledger.records.damaged.pop()} is damaged, and is redone."
            )


@contextlib.contextmanager
def _log_file(folder: Folder) -> Iterator[TextIO]:
    if folder.local:
        file = (folder.local / LOG).open("a", buffering=1, encoding="utf-8")
        try:
            yield file
        finally:
            with contextlib.suppress(OSError):  # On a full disk, this would hide the error that matters.
                file.close()
        return
    with tempfile.TemporaryFile("w+", encoding="utf-8") as log:  # An object store cannot append.
        try:
            yield log
        finally:
            log.seek(0)
            with contextlib.suppress(OSError):
                folder.write(LOG, log.read().encode())


@contextlib.contextmanager
def _stop_on_sigterm() -> Iterator[None]:
    """Let SIGTERM unwind the stack as Ctrl-C does."""

    def stop(*_: object) -> None:
        raise Interrupted

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
