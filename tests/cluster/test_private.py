"""The Ray that a run starts for itself."""

import os
import re
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
import torch

from raysearch.cluster.session import ALWAYS, PRIVATE
from tests.support import COMMAND, PATIENCE, is_gone, isolated, wait_for

pytestmark = pytest.mark.cluster
LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
ONE_LEVEL = 'families={dim: {augment: [{"held_steps:dim": {level: 1}}]}}'
TWO_RANKS = ["--in-process", "--set", "train.devices=2", "--set", ONE_LEVEL]


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.parametrize(("options", "trials"), [([], 7), (TWO_RANKS, 2)], ids=["on Ray", "two ranks"])
def test_a_local_run_connects_to_and_listens_on_loopback_only(lab, tmp_path, options, trials):
    trace, home = tmp_path / "trace", tmp_path / "home"
    home.mkdir()
    ours = {*ALWAYS, *PRIVATE, "RAY_AUTH_TOKEN"}
    users = {name: value for name, value in os.environ.items() if name not in ours} | {"HOME": str(home)}
    strace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-o",
        trace,
        "-e",
        "trace=connect,bind,sendto,sendmsg,sendmmsg",
    ]
    command = [*isolated(), *strace, *COMMAND, "run", lab.spec, "--out", tmp_path / "run", *options]
    done = subprocess.run(command, env=users, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    calls = re.findall(r'(\w+)\(\d+, .*?(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace.read_text())
    assert {"connect", "bind"} <= {call for call, _ in calls}
    assert {(call, address) for call, address in calls if address not in LOOPBACK} == set()
    assert "htons(53)" not in trace.read_text(), "a name was looked up"
    assert not list(home.glob("*ray*")), "the user's home is left alone"
    assert f"Trials: {trials} done" in done.stdout
    assert "\x1b" not in done.stdout


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_no_process_outlives_the_driver(lab, tmp_path, stop, code):
    lab.hold(1, after=0)
    driver = lab.start("--out", tmp_path)
    ((worker, _),) = lab.held(1)
    family = [child.pid for child in psutil.Process(driver.pid).children(recursive=True)]
    assert worker in family
    (os.killpg if stop == signal.SIGINT else os.kill)(driver.pid, stop)
    lab.finish(code)
    wait_for(lambda: all(map(is_gone, family)))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine on which torch finds no GPU")
def test_a_gpu_that_ray_finds_and_torch_cannot_use_is_not_counted(lab, tmp_path):
    program = (
        "from ray._private.accelerators import AppleGPUAcceleratorManager as apple;"
        "apple.get_current_node_num_accelerators = staticmethod(lambda: 1);"
        "import runpy; runpy.run_module('raysearch', run_name='__main__')"
    )
    settings = ["--set", ONE_LEVEL, "--set", "resources.gpu=auto"]
    command = [*isolated(), sys.executable, "-c", program, "run", lab.spec, "--out", tmp_path, *settings]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr
    (resources,) = re.findall("Ray: .*", done.stdout)
    assert "GPU" not in resources
