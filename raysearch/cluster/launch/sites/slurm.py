"""One Slurm job. As Slurm itself assumes, its nodes share the folder that it is submitted from."""

import getpass
import math
import os
import shlex
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from raysearch.cluster.launch.checks import check_hosts, check_room, check_tools
from raysearch.cluster.launch.host import Host
from raysearch.cluster.launch.record import STATE_FOLDER
from raysearch.cluster.launch.remote.job import Job, Update
from raysearch.cluster.launch.remote.processes import remote_command
from raysearch.cluster.launch.sites.base import INPUTS, JobState, Request, Site, job_state
from raysearch.cluster.launch.sites.sbatch_options import memory_option, read_options, sbatch_defaults
from raysearch.errors import FatalError, InputError
from raysearch.spec import Spec

QUEUE_SECONDS = 5
ENDED = (
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "REVOKED", "TIMEOUT"),
)
NETWORK_SYSTEMS = ("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "panfs", "wekafs", "fuse.")


@dataclass(frozen=True)
class QueueEntry:
    """What `squeue` says of a job. Both are empty once Slurm has forgotten it."""

    state: str = ""
    reason: str = ""

    @property
    def is_active(self) -> bool:
        return bool(self.state) and self.state not in ENDED

    @property
    def waiting_sentence(self) -> str:
        return f"Waiting in Slurm's queue. Its reason: {self.reason}."


class Slurm(Site):
    _options: Sequence[str] = ()

    @property
    def head(self) -> Host:
        """The job folder is on a shared disk."""
        return Host(None, sys.executable)

    @property
    def job_folder(self) -> str:
        return str(Path.cwd() / STATE_FOLDER / "jobs" / self.launch.launch_id)

    @property
    def inputs_folder(self) -> str:
        return str(Path.cwd() / STATE_FOLDER / INPUTS)

    @property
    def inputs_path(self) -> str:
        return self.inputs_folder

    def check(self, spec: Spec, request: Request) -> Spec:
        check_tools("sbatch", "squeue", "scancel", "rsync")
        (inspection,) = check_hosts([self.head], spec)
        self.inspections = {self.head: inspection}
        self.nodes = request.nodes
        self._options = [*sbatch_defaults(spec, request), *request.sbatch_options]
        try:
            self._sbatch("--test-only")
        except FatalError as error:
            raise InputError(f"Slurm refuses `sbatch {shlex.join(self._options)}`. {error}.") from None
        if memory := memory_option(spec, request):
            self._ask_for_memory(memory)
        self.watcher.note(f"Machines: one Slurm job, with sbatch {shlex.join(self._options)}")
        return spec

    def shares(self, paths: Sequence[str]) -> bool:
        """The nodes cannot be asked before Slurm gives them, so this goes by the file system."""
        return all(is_shared(Path(path)) for path in paths)

    def check_room(self, sizes: dict[str, int]) -> None:
        free_bytes = shutil.disk_usage(Path.cwd()).free
        inspection = replace(self.inspections[self.head], cache=self.inputs_folder, free_bytes=free_bytes)
        missing = [size for name, size in sizes.items() if not Path(self.inputs_folder, name).exists()]
        check_room(self.head, inspection, sum(missing))

    def start(self) -> None:
        log = str(Job(self.launch.job).log).replace("%", "%%")
        output = self._sbatch("--parsable", f"--output={log}", f"--error={log}", "--open-mode=append")
        number, _, cluster = output.strip().rpartition("\n")[2].partition(";")
        self.launch.slurm_cluster = cluster
        place = f" on the cluster {cluster}" if cluster else ""
        self.watcher.note(f"Submitted Slurm job {number}{place}.")

    def state(self) -> JobState:
        entry = self._queue_entry()  # First: a job that has ended by now has written all that it will.
        job = Job(self.launch.job)
        state = replace(job_state(job.summary()), running=entry.is_active)
        if entry.state == "PENDING":
            return replace(state, working=False, waiting_for=entry.waiting_sentence)
        if state.running:
            return state

        ending = f"Slurm says {entry.state or 'nothing more of it'}."
        if state.outcome is None:
            log = state.log
            if not log and entry.state == "FAILED":
                log = f"The nodes wrote no log: they must see {job.folder}. "
                log += "Submit from a folder that they share."
            return replace(state, log=f"{ending}\n{log}")
        if state.outcome.message and entry.state not in ("COMPLETED", ""):
            outcome = replace(state.outcome, message=f"{state.outcome.message} {ending}")
            return replace(state, outcome=outcome)
        return state

    def updates(self) -> Iterator[Update]:
        asked_at = -math.inf
        entry = QueueEntry()

        def is_running() -> bool:
            nonlocal asked_at, entry
            if time.monotonic() - asked_at >= QUEUE_SECONDS:
                asked_at = time.monotonic()
                previous = entry
                entry = self._queue_entry()
                if entry != previous and entry.state == "PENDING" and entry.reason != "None":
                    self.watcher.note(entry.waiting_sentence)
            return entry.is_active

        return Job(self.launch.job).updates(is_running)

    def stop(self) -> None:
        """A job that runs gets no signal, which would reach its workers before the driver has stopped."""
        Job(self.launch.job).stop_request.touch()
        if self._queue_entry().state == "RUNNING":
            return
        if not self._clusters:
            self._on_own_jobs("scancel")
        for cluster in self._clusters:  # scancel takes one at a time.
            self._on_own_jobs("scancel", f"--clusters={cluster}")

    @property
    def _name(self) -> str:
        return f"raysearch-{self.launch.launch_id}"

    @property
    def _clusters(self) -> list[str]:
        """Where the job may be. Empty for the default cluster."""
        names = self.launch.slurm_cluster
        flags = self.launch.flags
        if names is None and "--" in flags:  # The record lacks sbatch's answer.
            names = read_options(flags[flags.index("--") + 1 :]).clusters
        return names.split(",") if names else []

    def _ask_for_memory(self, option: str) -> None:
        """Some clusters allow no such option, and some have smaller nodes."""
        try:
            self._sbatch("--test-only", option)
        except FatalError:
            self.watcher.warn(
                f"Slurm refuses {option}, so the job gets its default memory. If trials are lost, ask for "
                "fewer CPUs or GPUs, or give a --mem of your own after `--`."
            )
        else:
            self._options = [option, *self._options]

    def _sbatch(self, *options: str) -> str:
        script = f"#!/bin/sh\nexec {shlex.join(remote_command('supervise', self.job_folder))}\n"
        return self.head.run(["sbatch", *self._options, f"--job-name={self._name}", *options], script)

    def _on_own_jobs(self, tool: str, *options: str) -> str:
        """Run `squeue` or `scancel` for this run's jobs, without the filters in the user's variables."""
        filters = [name for name in os.environ if name.startswith(("SQUEUE_", "SCANCEL_"))]
        unset = [word for name in filters for word in ("-u", name)]
        selection = [f"--name={self._name}", f"--user={getpass.getuser()}"]
        return self.head.run(["env", *unset, tool, *options, *selection])

    def _queue_entry(self) -> QueueEntry:
        """That of the run's job which has not ended, or else of its last."""
        scope = f"--clusters={','.join(self._clusters)}" if self._clusters else "--federation"
        hidden_partitions_too = "--all"
        listing = self._on_own_jobs(
            "squeue", scope, hidden_partitions_too, "--states=all", "--noheader", "--sort=i", "--format=%T|%r"
        )
        # With --clusters, a line that names each cluster comes before its jobs.
        entries = [QueueEntry(*line.strip().split("|", 1)) for line in listing.splitlines() if "|" in line]
        for entry in entries:
            if entry.is_active:
                return entry
        return entries[-1] if entries else QueueEntry()


def is_shared(path: Path) -> bool:
    """Whether it lies on a network file system, or on the same one as the current folder."""
    systems = {Path(disk.mountpoint): str(disk.fstype) for disk in psutil.disk_partitions(all=True)}

    def mount_point(inner: Path) -> Path:
        real = Path(os.path.realpath(inner))
        return next((folder for folder in (real, *real.parents) if folder in systems), Path("/"))

    if mount_point(path) == mount_point(Path.cwd()):
        return True
    return systems.get(mount_point(path), "").startswith(NETWORK_SYSTEMS)
