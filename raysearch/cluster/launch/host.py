"""Commands and files on another machine, through `ssh` and `rsync`. No text is ever read as shell code."""

import json
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from raysearch.cluster.launch.remote.processes import remote_command
from raysearch.errors import FatalError, InputError

SSH_SETTINGS = ("BatchMode=yes", "ConnectTimeout=8", "ServerAliveInterval=10", "ServerAliveCountMax=3")
SSH_FAILED = 255
FILES_VANISHED = 24
"""rsync's exit code when a file went as it copied, as a running job's checkpoints do."""
HOSTS_AT_ONCE = 32
COMMAND_SECONDS = 300
NAME = re.compile(r"\w[\w.@+-]*", re.ASCII)
PROGRESS = re.compile(r"\s*[\d,.]+\s+(\d+)%")


class Unreachable(FatalError):
    """ssh could not connect, or lost its connection."""


@dataclass(frozen=True)
class Host:
    name: str | None
    """As `ssh` takes it. None is this machine."""
    python: str = "python3"
    options: tuple[str, ...] = ()
    """For `ssh`."""
    shell: tuple[str, ...] = ("bash", "-lc")
    """A login shell has the PATH and the variables that the user sees there."""
    container: str | None = None

    def __post_init__(self) -> None:
        if self.name is not None and not NAME.fullmatch(self.name):
            raise InputError(
                f"`{self.name}` is not a host. Give HOST or USER@HOST; for a port or an IPv6 address, "
                "give the host a name in ~/.ssh/config."
            )

    def __str__(self) -> str:
        return self.name or "this machine"

    def known_as(self, alias: str, known_hosts: Path) -> "Host":
        """The same host, whose key ssh keeps in that file and under that name, whatever its address."""
        file = str(known_hosts).replace("%", "%%")
        options = (f"-oHostKeyAlias={alias}", f'-oUserKnownHostsFile="{file}"', "-oCheckHostIP=no")
        return replace(self, options=(*self.options, *options))

    def run(self, command: Sequence[str], given: str = "", seconds: float = COMMAND_SECONDS) -> str:
        """Returns its output. Raises `FatalError` if it fails."""
        try:
            done = subprocess.run(
                self._wrapped(command),
                input=given,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=seconds,
            )
        except subprocess.TimeoutExpired:
            raise Unreachable(f"{self} gave no answer in {seconds:g} s") from None
        self._check(done.returncode, done.stderr)
        return done.stdout

    def ask(self, verb: str, argument: str = "", given: object = None) -> Any:
        """One of the verbs of `remote/__main__.py`."""
        command = remote_command(verb, argument, python=self.python)
        return last_answer(self.run(command, json.dumps(given)))

    def listen(self, verb: str, argument: str) -> Iterator[Any]:
        """Each answer as it comes."""
        lines = self._lines(self._wrapped(remote_command(verb, argument, python=self.python)))
        return (json.loads(line) for line in lines if line.startswith("{"))

    def push(self, source: str, target: str, *options: str, on_percent: Callable[[int], None]) -> None:
        """Copy what the folder `source` holds into the folder `target` there."""
        self._rsync([*options, "--", f"{source}/", f"{self._prefix}{target}/"], on_percent)

    def pull(self, source: str, target: str, *options: str, on_percent: Callable[[int], None]) -> None:
        self._rsync([*options, "--", f"{self._prefix}{source}/", f"{target}/"], on_percent)

    @property
    def _prefix(self) -> str:
        return f"{self.name}:" if self.name else ""

    @property
    def _ssh(self) -> list[str]:
        return ["ssh", *self.options, *(f"-o{setting}" for setting in SSH_SETTINGS)]

    @property
    def _docker_exec(self) -> list[str]:
        return ["docker", "exec", "-i", self.container] if self.container else []

    def _wrapped(self, command: Sequence[str]) -> list[str]:
        if self.name is None:
            return list(command)
        in_login_shell = [*self._docker_exec, *self.shell, shlex.join(command)]
        return [*self._ssh, "--", self.name, shlex.join(in_login_shell)]

    def _rsync(self, arguments: list[str], on_percent: Callable[[int], None]) -> None:
        command = ["rsync", "--recursive", "--times", "--protect-args", "--info=progress2", "--timeout=600"]
        command.append(f"--rsh={shlex.join(self._ssh)}")
        command.append(f"--rsync-path={shlex.join([*self._docker_exec, 'rsync'])}")
        for line in self._lines([*command, *arguments], harmless=FILES_VANISHED):
            if progress := PROGRESS.match(line):
                on_percent(int(progress[1]))

    def _lines(self, command: list[str], harmless: int = 0) -> Iterator[str]:
        """Its output as it comes. The exit code `harmless` counts as success."""
        with tempfile.TemporaryFile("w+", errors="replace") as errors:
            with subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors, errors="replace"
            ) as process:
                try:
                    yield from process.stdout or ()
                except BaseException:
                    process.terminate()
                    raise
            if process.returncode != harmless:
                errors.seek(0)
                self._check(process.returncode, errors.read())

    def _check(self, code: int, errors: str) -> None:
        cause = errors.strip()[-2000:].rstrip(".") or f"exit code {code}"
        if code == SSH_FAILED or code < 0:
            raise Unreachable(f"{self} does not answer: {' '.join(cause.split())}")
        if code:
            raise FatalError(f"On {self}: {cause}")


def last_answer(output: str) -> Any:
    """A login script may have printed something before it."""
    answers = [line for line in output.splitlines() if line.startswith("{")]
    return json.loads(answers[-1]) if answers else None


def launcher_host(
    config: dict[str, Any], address: str, python: str = "python3", launcher_key: str | None = None
) -> Host:
    """A machine of a cluster file, reached as Ray's launcher reaches it.

    Unlike the launcher, it trusts the machine's own key only the first time, and checks it from then on.
    """
    auth = config["auth"]
    options = ["-oStrictHostKeyChecking=accept-new", "-oLogLevel=ERROR"]
    if key := auth.get("ssh_private_key", launcher_key):
        options += ["-i", os.path.expanduser(key), "-oIdentitiesOnly=yes"]
    if proxy := auth.get("ssh_proxy_command"):
        options.append(f"-oProxyCommand={proxy}")
    if user := auth.get("ssh_user"):
        options += ["-l", user]
    shell = ("bash", "-lic", 'source ~/.bashrc; eval "$0"')
    docker = config.get("docker") or {}
    return Host(address, python, tuple(options), shell, docker.get("container_name"))
