"""The process on the head that starts a job's Ray and its driver, and releases everything at its end."""

import contextlib
import json
import os
import secrets
import subprocess
import time
from dataclasses import asdict, replace

from raysearch.cluster.launch.remote import node
from raysearch.cluster.launch.remote.job import Job, Outcome, write_json
from raysearch.cluster.launch.remote.processes import locked, remote_command, start_child, termination
from raysearch.cluster.scratch import cache_link

SAVE_SECONDS = 60
"""How long a driver that is told to stop may take."""
WORKERS_END_SECONDS = 25
"""Less than the 30 that Slurm by default allows between SIGTERM and SIGKILL."""
STOPPED = Outcome(130, "The job was stopped.")


def supervise(job: Job) -> None:
    """Under Slurm this starts again when the job is requeued."""
    settings = job.settings
    with contextlib.ExitStack() as at_end:  # What is added last is done first.
        if settings.way == "cluster":
            from raysearch.cluster.launch.remote.release import release_head, release_workers

            at_end.callback(release_head, settings)
        if settings.way != "slurm":  # Its queue says whether a job runs, and its disks may have no locks.
            at_end.enter_context(locked(job.lock))
        if settings.way == "cluster":
            at_end.callback(release_workers, settings)
        at_end.callback(job.connection.unlink, missing_ok=True)
        at_end.enter_context(node.cleaning_up_node(settings.launch_id))
        Supervisor(job).run()


class Supervisor:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._settings = job.settings
        self._terminated = termination()
        self._ray: subprocess.Popen[bytes] | None = None
        self._srun: subprocess.Popen[bytes] | None = None

    def run(self) -> None:
        job = self._job
        for file in (job.outcome, job.connection, job.progress):
            file.unlink(missing_ok=True)
        if not job.began.exists():
            job.began.write_text(str(time.time()))

        driver = self._start_driver()  # It loads torch while Ray starts.
        outcome = self._start_ray()
        while not outcome and driver.poll() is None:
            time.sleep(0.2)
            outcome = self._reason_to_stop()

        driver.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            driver.wait(SAVE_SECONDS)
        if not job.outcome.exists():  # The driver writes its own, unless it was stopped or it crashed.
            outcome = outcome or self._failure(f"The driver ended with code {driver.returncode}")
            write_json(job.outcome, asdict(outcome))
        self._end_slurm_workers()

    def _start_driver(self) -> "subprocess.Popen[bytes]":
        settings = self._settings
        variables = os.environ | {"RAYSEARCH_CACHE": str(cache_link(settings.launch_id))}
        if settings.way != "cluster":  # The launcher's Ray is found through the usual temporary folder.
            variables |= node.node_environment(settings.launch_id, settings.gpu_ids)
        return start_child(remote_command("drive", self._job.folder), env=variables, stdin=subprocess.DEVNULL)

    def _start_ray(self) -> Outcome | None:
        """Returns the outcome if that fails."""
        settings = self._settings
        if settings.way == "cluster":  # The launcher has started it.
            write_json(self._job.connection, asdict(node.Connection(settings.launch_id, "auto", None)))
            return None

        connection = node.Connection(settings.launch_id, "", secrets.token_hex(32))
        self._ray = node.start_ray(replace(connection, gpu_ids=settings.gpu_ids))
        address = node.await_address(settings.launch_id, self._ray)
        if address is None:
            return self._failure("Ray did not start on the head")
        connection = replace(connection, address=address)
        write_json(self._job.connection, asdict(connection))
        if settings.way == "slurm" and settings.nodes and settings.nodes > 1:
            self._srun = _start_slurm_workers(connection, settings.nodes)
        return None

    def _reason_to_stop(self) -> Outcome | None:
        job = self._job
        max_hours = self._settings.max_hours
        if self._terminated.is_set() or job.stop_request.exists():
            return STOPPED
        if max_hours and time.time() > float(job.began.read_text()) + 3600 * max_hours:
            return Outcome(1, f"The job reached --max-hours {max_hours:g}.")
        if self._ray and self._ray.poll() is not None:
            return self._failure("Ray ended on the head")
        if self._srun and self._srun.poll() is not None and not job.progress.exists():
            return self._failure("The workers did not start")
        return None

    def _end_slurm_workers(self) -> None:
        """They end and clean up once the head's Ray has gone. Killing `srun` would give them no time to."""
        if self._ray and self._srun:
            self._ray.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._srun.wait(WORKERS_END_SECONDS)

    def _failure(self, what: str) -> Outcome:
        return Outcome(1, f"{what}. The end of {self._job.log} on the head:\n{self._job.log_tail()}")


def _start_slurm_workers(connection: node.Connection, nodes: int) -> "subprocess.Popen[bytes]":
    """One task on each node, of which the head's returns at once.

    A step inherits the job's `--gpus`, which is a total that the other nodes alone do not have.
    """
    command = ["srun", f"--nodes={nodes}", f"--ntasks={nodes}", "--export=ALL"]
    if cpus := os.environ.get("SLURM_CPUS_PER_TASK"):
        command.append(f"--cpus-per-task={cpus}")
    command += ["--no-kill", "--kill-on-bad-exit=0", "--wait=0"]  # A task that ends does not end the others.
    command += remote_command("work-unless-on", os.environ["SLURMD_NODENAME"])
    srun = start_child(command, stdin=subprocess.PIPE)
    assert srun.stdin
    with srun.stdin:
        srun.stdin.write(json.dumps(asdict(connection)).encode())
    return srun
