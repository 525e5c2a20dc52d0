"""Whether machines can run a spec. Each refusal names the machine and the command that mends it."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from raysearch.cluster.doctor.machine import LIBRARIES
from raysearch.cluster.launch.host import HOSTS_AT_ONCE, Host, Unreachable, last_answer
from raysearch.cluster.launch.remote import inspection as remote_inspection
from raysearch.cluster.transfers import size
from raysearch.errors import FatalError, InputError
from raysearch.spec import Spec

ANSWER_SECONDS = 60
SPARE_BYTES = 2**28
AS_HERE = ("raysearch", "ray")
"""The other libraries need only agree among the hosts, whose GPUs may call for another torch than here."""


@dataclass(frozen=True)
class Inspection:
    """See `remote/inspection.py`."""

    python: str
    system: str
    versions: dict[str, str | None]
    has_rsync: bool
    home: str
    cache: str
    free_bytes: int
    stamps: dict[str, list[int] | None]


@dataclass(frozen=True)
class _Wanted:
    """The version of a library that every host must have."""

    version: str | None
    source: str
    """The machine that sets it."""


def is_mlflow_server(uri: str) -> bool:
    if uri.startswith(("sqlite:", "file:")):
        return False
    return "://" in uri or uri == "databricks"


def head_extras(spec: Spec) -> list[str]:
    """The optional libraries that the driver needs."""
    names = spec.extra_libraries
    if spec.tracking.tensorboard:
        names.append("tensorboardX")
    if spec.tracking.mlflow:
        names.append("mlflow-skinny")
        if not spec.tracking.mlflow.startswith("http"):
            names += ["sqlalchemy", "alembic"]
    return names


def check_tools(*tools: str) -> None:
    for tool in tools:
        if not shutil.which(tool):
            raise InputError(f"This machine lacks `{tool}`, which the launch needs. Install it.")
    banner = subprocess.run(["rsync", "--version"], capture_output=True, text=True).stdout
    version = re.search(r"rsync\s+version v?(\d+)\.(\d+)", banner)
    if not version or (int(version[1]), int(version[2])) < (3, 1):
        raise InputError("The launch needs rsync 3.1 or later. On macOS, run: brew install rsync")


def inspect(host: Host, libraries: Sequence[str] = (), paths: Sequence[str] = ()) -> Inspection:
    program = Path(remote_inspection.__file__).read_text()
    command = [host.python, "-", json.dumps([list(libraries), list(paths)])]
    return Inspection(**last_answer(host.run(command, program, ANSWER_SECONDS)))


def has_path(host: Host, path: str) -> bool:
    return inspect(host, paths=[path]).stamps[path] is not None


def check_answers(host: Host) -> None:
    try:
        replace(host, container=None).run(["true"], seconds=ANSWER_SECONDS)
    except FatalError as error:
        raise _no_answer(host, error) from None


def check_hosts(hosts: Sequence[Host], spec: Spec) -> list[Inspection]:
    """The first is the head. Raises one `InputError` with all that is wrong."""
    libraries = [*LIBRARIES, *head_extras(spec)]
    with ThreadPoolExecutor(HOSTS_AT_ONCE) as pool:
        inspections = list(pool.map(lambda host: _find_python(host, libraries), hosts))

    head = hosts[0]
    versions_here = remote_inspection.inspect(libraries, [])["versions"]
    wanted = {}
    for name, version_on_head in inspections[0].versions.items():
        if name in AS_HERE:
            wanted[name] = _Wanted(versions_here[name], "this machine")
        else:
            wanted[name] = _Wanted(version_on_head or versions_here[name], str(head))

    problems = []
    for host, inspection in zip(hosts, inspections, strict=True):
        extras = head_extras(spec) if host is head else spec.extra_libraries
        needed = {name: wanted[name] for name in ("python", "raysearch", *LIBRARIES, *extras)}
        problems += _problems(host, inspection, needed)
    if problems:
        raise InputError("\n".join(problems))
    return inspections


def check_gpus(host: Host, gpu_ids: Sequence[str]) -> None:
    """CUDA would silently drop a number that the host lacks, and all that follow it."""
    command = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
    try:
        lines = host.run(command, seconds=ANSWER_SECONDS).splitlines()
    except FatalError as error:
        raise InputError(f"--gpu-ids: cannot list the GPUs of {host}. {error}.") from None
    present = [line for line in lines if line.isdecimal()]  # A login script may print other lines.
    for gpu_id in gpu_ids:
        if gpu_id not in present:
            raise InputError(f"--gpu-ids: {host} has no GPU {gpu_id}. It has {', '.join(present) or 'none'}.")


def check_room(host: Host, inspection: Inspection, input_bytes: int) -> None:
    needed = input_bytes + SPARE_BYTES
    if inspection.free_bytes < needed:
        clear_cache = _command_on(host, "rm", "-r", inspection.cache)
        raise InputError(
            f"{host} has {size(inspection.free_bytes)} free for {inspection.cache}, and needs "
            f"{size(needed)}. Set RAYSEARCH_CACHE there to a larger disk, or run: {clear_cache}"
        )


def _find_python(host: Host, libraries: Sequence[str]) -> Inspection:
    """The one on its PATH or, if that lacks raysearch, one at the same path as this machine's."""
    pythons = [host.python]
    if host.python == "python3":
        pythons.append(sys.executable)
    without_raysearch = []
    for python in pythons:
        try:
            inspection = inspect(replace(host, python=python), libraries)
        except Unreachable as error:
            raise _no_answer(host, error) from None
        except FatalError:
            continue
        if inspection.versions["raysearch"]:
            return inspection
        without_raysearch.append(inspection)
    if not without_raysearch:
        raise InputError(f"{host} cannot run `{host.python}`. Give the path of its Python with --python.")
    return without_raysearch[0]


def _no_answer(host: Host, error: FatalError) -> InputError:
    return InputError(
        f"{error}. `ssh {host}` must work without asking anything; to set that up, run: ssh-copy-id {host}"
    )


def _problems(host: Host, inspection: Inspection, needed: dict[str, _Wanted]) -> list[str]:
    if inspection.system != "Linux":
        return [f"{host} runs {inspection.system}, and the machines of a launch need Linux."]
    problems = []
    if not inspection.has_rsync:
        install = _command_on(host, "sudo", "apt-get", "install", "-y", "rsync")
        problems.append(f"{host} lacks rsync. Run: {install}")

    pip_install = [inspection.python, "-m", "pip", "install"]
    for name, wanted in needed.items():
        installed = inspection.versions[name]
        if not installed:
            fault = f"{host} lacks {name}."
        elif installed != wanted.version:
            fault = f"{host} has {name} {installed}, and {wanted.source} has {wanted.version}."
        else:
            continue

        if name == "python":
            problems.append(f"{fault} Ray needs the same on all: choose it with --python.")
        elif name == "raysearch":
            install = _command_on(host, *pip_install, "./raysearch")
            problems.append(
                f"{fault} Copy this version's checkout to ~/raysearch there, and run: {install}\n"
                "Or choose another Python there with --python."
            )
            break  # That installs the libraries too.
        else:
            requirement = f"{name}=={wanted.version}" if wanted.version else name
            problems.append(f"{fault} Run: {_command_on(host, *pip_install, requirement)}")
    return problems


def _command_on(host: Host, *command: str) -> str:
    """What the user would type to run it there."""
    if host.name is None:
        return shlex.join(command)
    return shlex.join(["ssh", host.name, shlex.join(command)])
