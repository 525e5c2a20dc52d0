"""One machine's part of a Ray that belongs to one job: its own token, ports and folder."""

import contextlib
import os
import shutil
import site
import socket
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from raysearch.cluster.launch.remote.processes import (
    RAY,
    await_unlocked,
    kill_processes_with,
    locked,
    owning_descendants,
    raise_open_files_limit,
    start_child,
    termination,
)
from raysearch.cluster.scratch import make_scratch, scratch_folder, temporary_folder
from raysearch.cluster.session import ALWAYS, NO_REPORT, quiet_home

START_SECONDS = 180
LEAVE_SECONDS = 90
FREE_PORTS = ("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0")
HEAD = ("--head", "--port=0", "--include-dashboard=false", "--no-monitor")


@dataclass(frozen=True)
class Connection:
    """What a worker or the driver needs to join a job's Ray. It travels on standard input."""

    launch_id: str
    address: str
    token: str | None
    """None where Ray's launcher has handed one out."""
    gpu_ids: str | None = None
    """The GPUs that this machine offers, such as `0,1`. None for all that it sees."""

    @property
    def environment(self) -> dict[str, str]:
        if self.token is None:
            return {}
        return {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": self.token}


def node_lock(launch_id: str) -> Path:
    """Held for as long as this machine takes part."""
    return scratch_folder(launch_id) / "lock"


def address_file(launch_id: str) -> Path:
    """Ray writes the head's address here once this node is up."""
    return scratch_folder(launch_id) / "ray" / "ray_current_cluster"


def node_environment(launch_id: str, gpu_ids: str | None) -> dict[str, str]:
    """For all of a job's processes on this machine: where their temporary files go, and their GPUs."""
    variables = {"TMPDIR": str(temporary_folder(launch_id))}
    if gpu_ids is not None:
        variables["CUDA_VISIBLE_DEVICES"] = gpu_ids
        variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # As nvidia-smi numbers them.
    return variables


@contextlib.contextmanager
def cleaning_up_node(launch_id: str) -> Iterator[None]:
    """At the end, this machine has none of the job's processes or temporary files."""
    scratch = make_scratch(launch_id)
    with locked(node_lock(launch_id)):
        address_file(launch_id).unlink(missing_ok=True)
        try:
            with owning_descendants():
                yield
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def leave(launch_id: str) -> None:
    """Wait for this machine's part to end. If it was killed, and so could not clean up, do that now."""
    if await_unlocked(node_lock(launch_id), LEAVE_SECONDS):
        kill_processes_with("TMPDIR", str(temporary_folder(launch_id)))
        shutil.rmtree(scratch_folder(launch_id), ignore_errors=True)


def start_ray(connection: Connection) -> "subprocess.Popen[bytes]":
    """A head, if the connection has no address yet."""
    scratch = scratch_folder(connection.launch_id)
    command = [*RAY, "start", "--block", "--log-color=false", f"--temp-dir={scratch / 'ray'}", *FREE_PORTS]
    if connection.address:
        command.append(f"--address={connection.address}")
    else:
        command += [*HEAD, f"--ray-client-server-port={_free_port()}"]  # It cannot choose one for itself.
    if cpus := os.environ.get("SLURM_CPUS_ON_NODE"):
        command.append(f"--num-cpus={cpus}")

    variables = os.environ | ALWAYS | NO_REPORT | quiet_home(scratch) | connection.environment
    variables |= node_environment(connection.launch_id, connection.gpu_ids)
    variables["PYTHONUSERBASE"] = site.getuserbase()  # `pip install --user` lies in the real home.
    variables.pop("RAY_ADDRESS", None)
    raise_open_files_limit()
    # Its errors go to standard error. The rest advises `ray stop`, which would end other people's Rays too.
    silence = subprocess.DEVNULL
    return start_child(command, env=variables, stdin=silence, stdout=silence, cwd=scratch)


def _free_port() -> int:
    with socket.create_server(("", 0)) as placeholder:
        return int(placeholder.getsockname()[1])


def await_address(launch_id: str, process: "subprocess.Popen[bytes]") -> str | None:
    """None if `process` ends before this node is up, or takes too long."""
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(FileNotFoundError):
            if address := address_file(launch_id).read_text():
                return address
        time.sleep(0.1)
    return None


def check_listening(address: str) -> None:
    """Raises OSError unless something listens there."""
    host, _, port = address.rpartition(":")
    socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()


def work(connection: Connection) -> int:
    """Be a worker until the head is gone. Where it only falls silent, Ray gives up after a minute."""
    terminated = termination()
    with cleaning_up_node(connection.launch_id):
        ray = start_ray(connection)
        while ray.poll() is None and not terminated.wait(1):
            try:
                check_listening(connection.address)
            except ConnectionRefusedError:
                break
            except OSError:
                continue
        return ray.poll() or 0
