"""The commands that give a cloud's new machines this machine's Python, raysearch and libraries."""

import re
import shlex
import sys
from importlib import metadata
from importlib.resources import files

from raysearch.cluster.launch.checks import head_extras
from raysearch.cluster.launch.remote.release import Config
from raysearch.cluster.launch.sites.aws import is_aws
from raysearch.errors import InputError
from raysearch.spec import Spec

SOURCE = "~/raysearch-source"
PYTHON_VARIABLE = "RAYSEARCH_PYTHON"
"""The file's own setup commands find this machine's version of Python there, such as 3.12."""


def add_installation(config: Config, spec: Spec) -> None:
    """Add to the file's own commands. Raises `InputError` if those plainly install another Python."""
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    given_commands = config.get("setup_commands", [])
    _check_named_python(given_commands, version)

    config["file_mounts"][f"{SOURCE}/raysearch"] = str(files("raysearch"))
    config["rsync_exclude"] = [*config.get("rsync_exclude", ()), "**/__pycache__"]
    requirements = [line for line in metadata.requires("raysearch") or () if "extra ==" not in line]
    site_packages = "$(python -c 'import site; print(site.getsitepackages()[0])')"
    config["setup_commands"] = [
        *(f"export {PYTHON_VARIABLE}={version}; {command}" for command in given_commands),
        python_check(version),
        _pip_install([*requirements, *spec.extra_libraries]),
        f'echo {SOURCE} > "{site_packages}/raysearch.pth"',
    ]

    extras = head_extras(spec)
    if is_aws(config):
        extras.append("boto3")
    if extras:
        config["head_setup_commands"] = [*config.get("head_setup_commands", ()), _pip_install(extras)]


def python_check(version: str) -> str:
    """A command that fails under another Python, for which the pinned libraries may not exist."""
    advice = f"The nodes need Python {version}, as on your machine. Have setup_commands install it."
    program = f"import sys; '%d.%d' % sys.version_info[:2] == {version!r} or sys.exit({advice!r})"
    return shlex.join(["python", "-c", program])


def _check_named_python(commands: list[str], version: str) -> None:
    for named in re.findall(r"--python[ =](3\.\d+)", " ".join(commands)):
        if named != version:
            raise InputError(
                f"The cluster file's setup_commands install Python {named}, and this machine has {version}, "
                f"whose libraries the nodes get. Write `--python ${PYTHON_VARIABLE}` there."
            )


def _pip_install(requirements: list[str]) -> str:
    return shlex.join(["python", "-m", "pip", "install", *map(_pinned, requirements)])


def _pinned(requirement: str) -> str:
    """At the version that this machine has, if it has one. A build's tag, such as +cpu, is left out."""
    match = re.match(r"(?P<name>[\w.-]+)(\[.*?\])?", requirement)
    assert match
    try:
        version = metadata.version(match["name"])
    except metadata.PackageNotFoundError:
        return requirement
    return f"{match[0]}=={version.partition('+')[0]}"
