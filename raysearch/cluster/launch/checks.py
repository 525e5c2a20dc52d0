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
from raysearch.cluster.launch.host import Host, Unreachable, last_answer
from raysearch.cluster.launch.remote import inspection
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


def is_mlflow_server(uri: str) -> bool:
    return not uri.startswith(("sqlite:", "file:")) and ("://" in uri or uri == "databricks")


def head_extras(spec: Spec) -> list[str]:
    names, mlflow = spec.extra_libraries, spec.tracking.mlflow
    if spec.tracking.tensorboard:
        names.append("tensorboardX")
    if mlflow:
        names += ["mlflow-skinny", *([] if mlflow.startswith("http") else ["sqlalchemy", "alembic"])]
    return names


def check_tools(*tools: str) -> None:
    for tool in tools:
        if not shutil.which(tool):
            raise InputError(f"This machine lacks `{tool}`, which the launch needs. Install it.")
    banner = subprocess.run(["rsync", "--version"], capture_output=True, text=True).stdout
    found = re.search(r"rsync\s+version v?(\d+)\.(\d+)", banner)
    if not found or (int(found[1]), int(found[2])) < (3, 1):
        raise InputError("The launch needs rsync 3.1 or later. On macOS, run: brew install rsync")


def inspect(host: Host, libraries: Sequence[str] = (), paths: Sequence[str] = ()) -> Inspection:
    command = [host.python, "-", json.dumps([list(libraries), list(paths)])]
    return Inspection(**last_answer(host.run(command, Path(inspection.__file__).read_text(), ANSWER_SECONDS)))


def check_answers(host: Host) -> None:
    try:
        replace(host, container=None).run(["true"], seconds=ANSWER_SECONDS)
    except FatalError as error:
        raise _no_answer(host, error) from None


def check_hosts(hosts: Sequence[Host], spec: Spec) -> list[Inspection]:
    """The first is the head. Raises one `InputError` with all that is wrong."""
    libraries = [*LIBRARIES, *head_extras(spec)]
    with ThreadPoolExecutor(32) as pool:
        found = list(pool.map(lambda host: _find_python(host, libraries), hosts))
    here = inspection.inspect(libraries, [])["versions"]
    wanted = {name: (own or here[name], str(hosts[0])) for name, own in found[0].versions.items()}
    wanted |= {name: (here[name], "this machine") for name in AS_HERE}
    problems = []
    for number, (host, own) in enumerate(zip(hosts, found, strict=True)):
        extras = spec.extra_libraries if number else head_extras(spec)
        needed = {name: wanted[name] for name in ("python", "raysearch", *LIBRARIES, *extras)}
        problems += _problems(host, own, needed)
    if problems:
        raise InputError("\n".join(problems))
    return found


def check_room(host: Host, own: Inspection, needed: int) -> None:
    if own.free_bytes < (needed := needed + SPARE_BYTES):
        raise InputError(
            f"{host} has {size(own.free_bytes)} free for {own.cache}, and needs {size(needed)}. "
            f"Set RAYSEARCH_CACHE there to a larger disk, or run: {_on(host, 'rm', '-r', own.cache)}"
        )


def _find_python(host: Host, libraries: Sequence[str]) -> Inspection:
    """The one on its PATH or, if that lacks raysearch, one at the same path as this machine's."""
    found: list[Inspection] = []
    for python in dict.fromkeys([host.python, sys.executable if host.python == "python3" else host.python]):
        try:
            found.append(inspect(replace(host, python=python), libraries))
        except Unreachable as error:
            raise _no_answer(host, error) from None
        except FatalError:
            continue
        if found[-1].versions["raysearch"]:
            return found[-1]
    if not found:
        raise InputError(f"{host} cannot run `{host.python}`. Give the path of its Python with --python.")
    return found[0]


def _no_answer(host: Host, error: FatalError) -> InputError:
    return InputError(
        f"{error}. `ssh {host}` must work without asking anything; to set that up, run: ssh-copy-id {host}"
    )


def _problems(host: Host, own: Inspection, needed: dict[str, tuple[str | None, str]]) -> list[str]:
    """`needed` has each library's version, and the machine that sets it."""
    if own.system != "Linux":
        return [f"{host} runs {own.system}, and the machines of a launch need Linux."]
    problems = []
    if not own.has_rsync:
        problems.append(f"{host} lacks rsync. Run: {_on(host, 'sudo', 'apt-get', 'install', '-y', 'rsync')}")
    for name, (version, source) in needed.items():
        theirs = own.versions[name]
        if theirs and theirs == version:
            continue
        fault = f"has {name} {theirs}, and {source} has {version}" if theirs else f"lacks {name}"
        pip = [own.python, "-m", "pip", "install"]
        if name == "python":
            problems.append(f"{host} {fault}. Ray needs the same on all: choose it with --python.")
        elif name == "raysearch":
            install = _on(host, *pip, "./raysearch")
            mend = f"Copy this version's checkout to ~/raysearch there, and run: {install}"
            return [*problems, f"{host} {fault}. {mend}\nOr choose another Python there with --python."]
        else:
            problems.append(
                f"{host} {fault}. Run: {_on(host, *pip, f'{name}=={version}' if version else name)}"
            )
    return problems


def _on(host: Host, *command: str) -> str:
    return shlex.join(["ssh", host.name, shlex.join(command)] if host.name else command)
