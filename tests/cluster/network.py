"""The test's side of `lab.sh`: commands on the laptop, and a view of the hosts."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import namedtuple
from pathlib import Path

import psutil
import pytest

from tests.support import ROOT

TOOLS = ("unshare", "nsenter", "ip", "ps", "rsync", "ssh", "sshd", "slurmctld", "slurmd", "sbatch")
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
HOSTS = ("head", "worker")
PATIENCE = 900
Process = namedtuple("Process", "pid session command")


class Network:
    def __init__(self, folder, laptop_pid):
        self.folder, self._pid = folder, laptop_pid
        self.home, self.srv = folder / "laptop", folder / "srv"
        self.control = self.srv / "control"
        self.control.mkdir()

    def start(self, *command, cwd="/mnt/laptop"):
        """A process on the laptop, in a group of its own. Its `log` has its output."""
        line = f"cd {shlex.quote(cwd)} && exec {shlex.join(map(str, command))}"
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as log:
            process = subprocess.Popen(
                [
                    "nsenter",
                    f"--target={self._pid}",
                    "--net",
                    "--pid",
                    "--mount",
                    "--uts",
                    "bash",
                    "-lc",
                    line,
                ],
                env={"HOME": "/mnt/laptop", "PATH": PATH, "LANG": "C.UTF-8"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                # A shell's background job ignores Ctrl-C, and would pass that on.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        process.log = Path(log.name)
        return process

    def finish(self, process, expected=0):
        code, output = process.wait(PATIENCE), process.log.read_text()
        assert code == expected and "Traceback" not in output, output + self.job_logs()
        return output

    def run(self, *command, expected=0, **options):
        return self.finish(self.start(*command, **options), expected)

    def on(self, host, *command):
        return self.run("ssh", host, shlex.join(map(str, command)))

    def job_logs(self):
        return "".join(log.read_text() for log in self.folder.glob("*/.raysearch/jobs/*/state/log"))

    def processes(self, host):
        """Those of Python and of Ray."""
        lines = self.on(host, "ps", "-eo", "pid=,sid=,args=").splitlines()
        return {Process(*line.split(maxsplit=2)) for line in lines if "ray" in line or "python" in line}

    def steps(self):
        """For each level, the host and process of each step so far."""
        logs = self.control.glob("steps-*")
        return {log.name: [tuple(line.split()) for line in log.read_text().splitlines()] for log in logs}


@contextlib.contextmanager
def network():
    if missing := [tool for tool in TOOLS if not shutil.which(tool, path=PATH)]:
        pytest.skip(f"the lab needs {', '.join(missing)}, which .ci/run installs")
    trial = [
        "unshare",
        "--net",
        "--pid",
        "--mount",
        "--fork",
        "--mount-proc",
        "ip",
        "link",
        "add",
        "type",
        "veth",
    ]
    if os.getuid() or subprocess.run(trial, env={"PATH": PATH}, capture_output=True).returncode:
        pytest.skip("the lab needs root, and the right to make namespaces")
    with tempfile.TemporaryDirectory(prefix="lab", dir="/var/tmp") as folder:
        command = ["bash", Path(__file__).with_name("lab.sh"), folder, sys.executable, ROOT]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env={"PATH": PATH}, text=True, **pipes) as lab:
            assert lab.stdout.readline() == "ready\n"
            (laptop,) = psutil.Process(lab.pid).children()
            yield Network(Path(folder), laptop.pid)
