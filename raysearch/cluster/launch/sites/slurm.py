"""One Slurm job. As Slurm itself assumes, its nodes share the folder that it is submitted from."""

import getpass
import math
import os
import shlex
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import psutil

from raysearch.cluster.launch.checks import check_hosts, check_room, check_tools
from raysearch.cluster.launch.host import Host
from raysearch.cluster.launch.record import STATE_FOLDER
from raysearch.cluster.launch.remote.job import Job, Update
from raysearch.cluster.launch.remote.processes import remote_command
from raysearch.cluster.launch.sites.base import INPUTS, JobState, Request, Site, job_state
from raysearch.errors import FatalError, InputError
from raysearch.spec import Spec

QUEUE_SECONDS = 5
SPARE_MINUTES = 5
"""Slurm's own limit is this much later than --max-hours, so that the driver can stop cleanly."""
ENDED = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY"}
ENDED |= {"PREEMPTED", "REVOKED", "TIMEOUT"}
NETWORK_SYSTEMS = ("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "panfs", "wekafs", "fuse.")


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
        self.inspections, self.nodes = {self.head: check_hosts([self.head], spec)[0]}, request.nodes
        self._options = [*sbatch_defaults(spec, request), *request.sbatch_options]
        try:
            self._sbatch("--test-only")
        except FatalError as error:
            raise InputError(f"Slurm refuses `sbatch {shlex.join(self._options)}`. {error}.") from None
        self.watcher.note(f"Machines: one Slurm job, with sbatch {shlex.join(self._options)}")
        return spec

    def shares(self, paths: Sequence[str]) -> bool:
        """The nodes cannot be asked before Slurm gives them, so this goes by the file system."""
        return all(is_shared(Path(path)) for path in paths)

    def check_room(self, sizes: dict[str, int]) -> None:
        own = self.inspections[self.head]
        here = replace(own, cache=self.inputs_folder, free_bytes=shutil.disk_usage(Path.cwd()).free)
        missing = (size for name, size in sizes.items() if not Path(self.inputs_folder, name).exists())
        check_room(self.head, here, sum(missing))

    def start(self) -> None:
        log = str(Job(self.launch.job).log).replace("%", "%%")
        number = self._sbatch("--parsable", f"--output={log}", f"--error={log}", "--open-mode=append")
        self.watcher.note(f"Submitted Slurm job {number.strip().partition(';')[0]}.")

    def state(self) -> JobState:
        job, (name, reason) = Job(self.launch.job), self._queue()
        state = replace(job_state(job.summary()), running=_is_active(name))
        if name == "PENDING":
            return replace(state, working=False, waiting_for=_pending(reason))
        if state.running or (state.outcome and name in ("COMPLETED", "")):
            return state
        ending = f"Slurm says {name or 'nothing more of it'}."
        if state.outcome:
            message = state.outcome.message and f"{state.outcome.message} {ending}"
            return replace(state, outcome=replace(state.outcome, message=message))
        hint = f"The nodes wrote no log: they must see {job.folder}. Submit from a folder that they share."
        return replace(state, log=f"{ending}\n{state.log or (hint if name == 'FAILED' else '')}")

    def updates(self) -> Iterator[Update]:
        asked, queue = -math.inf, ("", "")

        def is_running() -> bool:
            nonlocal asked, queue
            if time.monotonic() - asked >= QUEUE_SECONDS:
                asked, before, queue = time.monotonic(), queue, self._queue()
                if queue != before and queue[0] == "PENDING" and queue[1] != "None":
                    self.watcher.note(_pending(queue[1]))
            return _is_active(queue[0])

        return Job(self.launch.job).updates(is_running)

    def stop(self) -> None:
        """A job that runs gets no signal, which would reach its workers before the driver has stopped."""
        Job(self.launch.job).stop_request.touch()
        if self._queue()[0] != "RUNNING":
            self.head.run(["scancel", *self._own_jobs])

    @property
    def _name(self) -> str:
        return f"raysearch-{self.launch.launch_id}"

    @property
    def _own_jobs(self) -> list[str]:
        return [f"--name={self._name}", f"--user={getpass.getuser()}"]

    def _sbatch(self, *options: str) -> str:
        script = f"#!/bin/sh\nexec {shlex.join(remote_command('supervise', self.job_folder))}\n"
        return self.head.run(["sbatch", *self._options, f"--job-name={self._name}", *options], script)

    def _queue(self) -> tuple[str, str]:
        """The state of the run's last job and its reason. Both are empty once Slurm has forgotten it."""
        listing = ["squeue", "--noheader", "--states=all", "--sort=i", "--format=%T|%r", *self._own_jobs]
        name, _, reason = self.head.run(listing).strip().rpartition("\n")[2].partition("|")
        return name, reason


def sbatch_defaults(spec: Spec, request: Request) -> list[str]:
    """Room for a trial on each node. The user's options come after these, and so replace them."""
    options = [f"--nodes={request.nodes}", "--ntasks-per-node=1", "--requeue", "--no-kill"]
    resources, devices = spec.resources, math.ceil(spec.most_devices / request.nodes)
    given = " ".join(request.sbatch_options)
    if resources.cpu != "auto" and "--cpus-per-gpu" not in given:
        options.append(f"--cpus-per-task={math.ceil(resources.cpu * devices)}")
    if resources.gpu not in ("auto", 0) and not any(word in given for word in ("--gpus", "--gres", "-G")):
        options.append(f"--gpus-per-node={devices}")
    if request.max_hours:
        options.append(f"--time={math.ceil(60 * request.max_hours) + SPARE_MINUTES}")
    return options


def is_shared(path: Path) -> bool:
    """Whether it lies on a network file system, or on the same one as the current folder."""
    mounts = {Path(each.mountpoint): each.fstype for each in psutil.disk_partitions(all=True)}

    def mount_of(own: Path) -> Path:
        real = Path(os.path.realpath(own))
        return next((each for each in (real, *real.parents) if each in mounts), Path("/"))

    mount = mount_of(path)
    return mount == mount_of(Path.cwd()) or mounts.get(mount, "").startswith(NETWORK_SYSTEMS)


def _is_active(state: str) -> bool:
    return bool(state) and state not in ENDED


def _pending(reason: str) -> str:
    return f"Waiting in Slurm's queue. Its reason: {reason}."
