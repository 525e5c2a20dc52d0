"""The process on the head that starts a job's Ray and its driver, and releases everything at its end."""

import contextlib
import json
import os
import secrets
import subprocess
import time
from dataclasses import asdict, replace

from raysearch.cluster.launch.remote.job import Job, Outcome, write_json
from raysearch.cluster.launch.remote.node import Connection, await_address, cleaning_up_node, start_ray
from raysearch.cluster.launch.remote.processes import locked, remote_command, start_child, termination
from raysearch.cluster.scratch import cache_link

SAVE_SECONDS = 60
"""How long a driver that is told to stop may take."""
STOPPED = Outcome(130, "The job was stopped.")


def supervise(job: Job) -> None:
    """Under Slurm this starts again when the job is requeued."""
    settings = job.settings
    with contextlib.ExitStack() as afterwards:
        if settings.way == "cluster":
            from raysearch.cluster.launch.remote.release import release_head, release_workers

            afterwards.callback(release_head, settings)
        # Slurm's queue says whether its jobs run, and some of its file systems have no locks.
        with contextlib.nullcontext() if settings.way == "slurm" else locked(job.lock):
            try:
                with cleaning_up_node(settings.launch_id):
                    Supervisor(job).run()
            finally:
                job.connection.unlink(missing_ok=True)
                if settings.way == "cluster":
                    release_workers()


class Supervisor:
    def __init__(self, job: Job) -> None:
        self._job, self._settings, self._terminated = job, job.settings, termination()
        self._ray: subprocess.Popen[bytes] | None = None
        self._srun: subprocess.Popen[bytes] | None = None

    def run(self) -> None:
        job = self._job
        for file in (job.outcome, job.connection, job.progress):
            file.unlink(missing_ok=True)
        if not job.began.exists():
            job.began.write_text(str(time.time()))
        # The driver loads torch while Ray starts.
        variables = os.environ | {"RAYSEARCH_CACHE": str(cache_link(self._settings.launch_id))}
        driver = start_child(remote_command("drive", job.folder), env=variables, stdin=subprocess.DEVNULL)
        outcome = self._start_ray()
        while not outcome and driver.poll() is None:
            time.sleep(0.2)
            outcome = self._reason_to_stop()
        driver.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            driver.wait(SAVE_SECONDS)
        if not job.outcome.exists():  # The driver writes its own, unless it was stopped or it crashed.
            crashed = self._failure(f"The driver ended with code {driver.returncode}")
            write_json(job.outcome, asdict(outcome or crashed))

    def _start_ray(self) -> Outcome | None:
        """Returns the outcome if that fails."""
        settings = self._settings
        if settings.way == "cluster":
            connection = Connection(settings.launch_id, "auto", None)
        else:
            connection = Connection(settings.launch_id, "", secrets.token_hex(32))
            self._ray = start_ray(connection)
            if not (address := await_address(settings.launch_id, self._ray)):
                return self._failure("Ray did not start on the head")
            connection = replace(connection, address=address)
        write_json(self._job.connection, asdict(connection))
        if settings.way == "slurm" and (workers := (settings.nodes or 1) - 1):
            self._srun = _start_slurm_workers(connection, workers)
        return None

    def _reason_to_stop(self) -> Outcome | None:
        job, hours = self._job, self._settings.max_hours
        if self._terminated.is_set() or job.stop_request.exists():
            return STOPPED
        if hours and time.time() > float(job.began.read_text()) + 3600 * hours:
            return Outcome(1, f"The job reached --max-hours {hours:g}.")
        if self._ray and self._ray.poll() is not None:
            return self._failure("Ray ended on the head")
        if self._srun and self._srun.poll() is not None and not job.progress.exists():
            return self._failure("The workers did not start")
        return None

    def _failure(self, what: str) -> Outcome:
        return Outcome(1, f"{what}. The end of {self._job.log} on the head:\n{self._job.log_tail()}")


def _start_slurm_workers(connection: Connection, count: int) -> "subprocess.Popen[bytes]":
    """One that is lost does not end the others."""
    shape = [f"--nodes={count}", f"--ntasks={count}", f"--exclude={os.environ['SLURMD_NODENAME']}"]
    shape += [f"--cpus-per-task={cpus}"] if (cpus := os.environ.get("SLURM_CPUS_PER_TASK")) else []
    lenient = ["--no-kill", "--kill-on-bad-exit=0", "--wait=0", "--export=ALL"]
    srun = start_child(["srun", *shape, *lenient, *remote_command("work")], stdin=subprocess.PIPE)
    assert srun.stdin
    with srun.stdin:
        srun.stdin.write(json.dumps(asdict(connection)).encode())
    return srun
