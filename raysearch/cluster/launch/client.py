"""Following, fetching and stopping a search that has been launched."""

import shlex

from filelock import FileLock

from raysearch.cluster.launch.fetch import FETCH_OPTIONS, restore_paths
from raysearch.cluster.launch.record import LAUNCH_FILE, Launch, last_launch
from raysearch.cluster.launch.remote.driver import replay
from raysearch.cluster.launch.remote.job import Outcome
from raysearch.cluster.launch.remote.supervisor import STOPPED
from raysearch.cluster.launch.sites.base import JobState, Site
from raysearch.cluster.launch.sites.cluster import Cluster
from raysearch.cluster.launch.sites.hosts import Hosts
from raysearch.cluster.launch.sites.slurm import Slurm
from raysearch.cluster.transfers import percent_notes
from raysearch.errors import FatalError, InputError
from raysearch.results.progress import Watcher
from raysearch.store.folder import Folder
from raysearch.store.lease import hold_lease, outwait_lease
from raysearch.store.run import read_manifest

SITES: dict[str, type[Site]] = {"hosts": Hosts, "slurm": Slurm, "cluster": Cluster}


class Client:
    """A run folder, and the machines of its launch."""

    def __init__(self, folder: Folder, launch: Launch, watcher: Watcher) -> None:
        self.folder = folder
        self.launch = launch
        self.watcher = watcher
        self.site = SITES[launch.way](launch, watcher)

    @classmethod
    def of(cls, folder: Folder, watcher: Watcher) -> "Client":
        launch = last_launch(folder)
        if launch is None:
            raise InputError(f"{folder} holds no search that `raysearch submit` launched from this machine.")
        return cls(folder, launch, watcher)

    @property
    def run_on_head(self) -> str:
        if self.launch.is_shared:
            return self.folder.location
        return f"{self.launch.job}/run"

    @property
    def command_hints(self) -> str:
        run = shlex.quote(str(self.folder))
        return (
            f"  raysearch status {run}   shows how far it is\n"
            f"  raysearch fetch {run}    brings the results home\n"
            f"  raysearch stop {run}     ends it\n"
            "The same `submit` command follows it again."
        )

    @property
    def lost_machines_hint(self) -> str:
        return f"If its machines are gone for good, delete {self.folder}/{LAUNCH_FILE}."

    @property
    def release_hint(self) -> str:
        run = shlex.quote(str(self.folder))
        return f"`raysearch stop {run}` tries again to release them. {self.lost_machines_hint}"

    def is_running(self) -> bool:
        """A job whose outcome is known has ended, and its head may no longer answer."""
        return self.launch.outcome is None and self.site.state().running

    def follow(self) -> Outcome:
        """Show the job's progress until it ends, and then collect it."""
        for update in self.site.updates():
            replay(update, self.watcher)
        return self.collect()

    def fetch(self) -> Outcome | None:
        """What there is so far. Returns the outcome if the job has ended."""
        if not self.is_running():
            return self.collect()
        if not self.launch.is_shared:
            with hold_lease(self.folder):
                self._copy_results()
                restore_paths(self.folder, self.launch)
        return None

    def stop(self) -> Outcome:
        if self.launch.stage == "preparing":
            self.launch.outcome = STOPPED
            self.close()
            return STOPPED
        if not self.is_running():
            return self.collect()
        self.site.stop()
        self.watcher.note("Stopping the job.")
        for _ in self.site.updates():  # They end with the job.
            pass
        return self.collect(otherwise=STOPPED)

    def collect(self, otherwise: Outcome | None = None) -> Outcome:
        """Fetch the results of a job that has ended, and only then release its machines.

        `otherwise` is the outcome if the job has written none.
        """
        with FileLock(self.launch.folder / "lock"):  # `stop` ends the job that a `submit` is following.
            saved = last_launch(self.folder)
            if saved and saved.outcome:
                self.launch.outcome = saved.outcome
                self.launch.is_fetched = saved.is_fetched
                self.launch.stage = saved.stage
                if saved.awaits_release:
                    self.close()
                return saved.outcome

            has_head = self.site.wake()
            state = self.site.state() if has_head else JobState(running=False, log="Its head is gone.")
            if self.launch.is_shared:
                outwait_lease(self.folder)
            with hold_lease(self.folder):
                if has_head and not self.launch.is_shared:
                    self._copy_results()
                    self.launch.is_fetched = True
                restore_paths(self.folder, self.launch)

            if state.outcome:
                outcome = state.outcome
            elif not has_head and self.launch.is_shared and self._is_published():
                outcome = Outcome(0)  # The head has deleted itself after a run that went through.
            elif otherwise:
                outcome = otherwise
            else:
                outcome = Outcome(1, f"The job ended without saying why. {state.log}".strip())
            self.launch.outcome = outcome
            self.close()
            return outcome

    def _is_published(self) -> bool:
        manifest = read_manifest(self.folder)
        return bool(manifest and manifest.settled)

    def close(self) -> None:
        """Release the machines. If that fails or is interrupted, a later command tries again."""
        self.launch.save(self.folder)
        try:
            self.site.release()
        except FatalError as error:
            self.watcher.warn(f"{error}\n{self.release_hint}")
            return
        self.launch.stage = "home"
        self.launch.save(self.folder)

    def _copy_results(self) -> None:
        head = self.site.head
        source = f" from {head}" if head.name else ""
        self.watcher.note(f"Fetching the results{source}.")
        on_percent = percent_notes(self.watcher.note, "Fetching the results")
        head.pull(self.run_on_head, self.folder.location, *FETCH_OPTIONS, on_percent=on_percent)
