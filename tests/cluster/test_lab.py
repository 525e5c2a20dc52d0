"""Launches from a laptop that alone has the data, the user's module and the run folder."""

import json
import os
import re
import shutil
import signal
import sqlite3
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import raysearch
from raysearch.version import __version__
from tests.cluster.hub_cache import SMALL_TIMM, put_in_hub_cache
from tests.cluster.network import HOSTS, PATIENCE, network
from tests.support import ROOT, TINY, assert_same_tables, stamps

pytestmark = pytest.mark.cluster
PHOTOS = "my photos; $(touch owned) 'x'"
LEVELS, EPOCH, TRIAL = [1, 2, 3, 4], 4, 12
HOLD = EPOCH + 2
SPACE = TINY | {
    "data": {"source": PHOTOS, "validation": 16, "test": 16},
    "train": TINY["train"] | {"batch_size": 16},
    "families": {"dim": {"augment": [{"held_on_hosts:dim": {"level": LEVELS}}]}},
    "references": {"given": {"name": "small", "weights": "given.safetensors", "mean": [0.4], "std": [0.3]}},
    "resources": {"cpu": 1, "checkpoint_seconds": 0},
}
STREAMED = ("--set", "data.stream=true")
ON_HOSTS = ("raysearch", "submit", "space.yaml", "--hosts", "head,worker")
CLUSTER = {
    "cluster_name": "lab",
    "provider": {"type": "local", "head_ip": "10.77.0.2", "worker_ips": ["10.77.0.3"]},
    "auth": {"ssh_user": "root", "ssh_private_key": "~/.ssh/id_ed25519"},
}


@pytest.fixture(scope="module")
def hosts(module_lab):
    """`module_lab` puts these among the tests that start Ray, which run one at a time."""
    with network() as made:
        yield made


@pytest.fixture(scope="module")
def local(hosts):
    """The results of the same search on the laptop itself."""
    random = np.random.default_rng(0)
    for number in range(96):
        (folder := hosts.home / PHOTOS / ("dark", "light")[number % 2]).mkdir(parents=True, exist_ok=True)
        pixels = random.integers(0, 150, (8, 8, 3), np.uint8) + np.uint8(100 * (number % 2))
        Image.fromarray(pixels).save(folder / f"{number}.png")
    shutil.copy(Path(__file__).with_name("held_on_hosts.py"), hosts.home)
    (hosts.home / "cluster.yaml").write_text(json.dumps(CLUSTER))
    (hosts.home / "space.yaml").write_text(json.dumps(SPACE))
    (hosts.home / "first.yaml").write_text(json.dumps(SPACE | {"references": {}}))
    program = """
import raysearch, shutil
first = raysearch.run("first.yaml", "local", in_process=True)
shutil.copy(f"local/trials/{first.trials['trial_id'][0]}/weights.safetensors", "given.safetensors")
raysearch.run("space.yaml", "local", in_process=True)
"""
    hosts.run("python", "-c", program)
    return raysearch.load(hosts.home / "local")


@pytest.fixture(scope="module")
def neighbour(hosts):
    """Someone else's Ray on the worker, on Ray's usual ports. Returns a check that it is alone there."""
    start = "ray start --head --include-dashboard=false --num-cpus=0 --disable-usage-stats"
    hosts.run("ssh", "worker", f"RAY_AUTH_TOKEN=theirs {start}")
    theirs = hosts.processes("worker")
    daemons = {each for each in theirs if each.command.split()[0].endswith(("raylet", "gcs_server"))}
    assert len(daemons) == 2
    their_files = temporary_files(hosts)

    def is_alone():
        now, sessions = hosts.processes("worker"), {each.session for each in theirs}
        assert daemons <= now
        if hosts.processes("head") or any(process.session not in sessions for process in now):
            return False
        assert temporary_files(hosts) == their_files
        return True

    return is_alone


@pytest.fixture
def lab(hosts, local):
    for file in hosts.control.iterdir():
        file.unlink()
    (hosts.control / f"hold-{HOLD}").touch()
    (hosts.control / f"hold-{HOLD + 1}").touch()
    yield hosts
    release(hosts)


def temporary_files(lab):
    return {(host, name) for host in HOSTS for name in lab.on(host, "ls", "-A", "/tmp").splitlines()}


def pid_of(lab, host, pattern):
    (process,) = [process for process in lab.processes(host) if re.search(pattern, process.command)]
    return process.pid


def until(condition, client=None):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert not client or client.poll() is None or condition(), client.log.read_text()
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(1)
    return result


def held_on_both(lab, client=None, step=HOLD):
    """Waits until a trial is held on each host. Returns their processes, by host."""

    def held():
        standing = dict(steps[-1] for steps in lab.steps().values() if len(steps) == step)
        return standing if standing.keys() == set(HOSTS) else None

    return until(held, client)


def release(lab):
    for file in lab.control.glob("hold-*"):
        file.unlink()


def resume_on_both(lab, client):
    """So small a search could otherwise end on the head while the worker loads torch."""
    (lab.control / f"hold-{HOLD}").unlink()
    held_on_both(lab, client, HOLD + 1)
    release(lab)
    return lab.finish(client)


def assert_at_home(run, local, finishers=HOSTS):
    results = raysearch.load(run)
    assert_same_tables(results, local)
    assert set(finishers) <= set(results.trials["node"]) <= set(HOSTS)
    assert "/tmp/raysearch-" not in (run / "spec.yaml").read_text() + (run / "report.md").read_text()
    assert not [name for name in stamps(run) if "checkpoint" in name or "progress" in name]


def test_bad_launches_are_refused_before_anything_starts(lab):
    output = lab.run("raysearch", "submit", "space.yaml", "--hosts", "head,absent", expected=2)
    assert "absent does not answer" in output and "ssh-copy-id absent" in output
    assert "nowhere does not exist" in lab.run(*ON_HOSTS, "--set", "data.source=nowhere", expected=2)

    (old := lab.folder / "worker" / "old" / "raysearch").mkdir(parents=True)
    (old / "__init__.py").touch()
    (old / "version.py").write_text("__version__ = '0.0.1'")
    (profile := lab.folder / "worker" / ".bash_profile").write_text(
        ". ~/.bashrc; echo Hi; export PYTHONPATH=~/old"
    )
    try:
        output = lab.run(*ON_HOSTS, expected=2)
    finally:
        profile.unlink()
    assert re.search(f"worker .*raysearch 0.0.1.* {__version__}", output)
    assert f"ssh worker '{sys.executable} -m pip install" in output

    slurm = ("raysearch", "submit", "space.yaml", "--slurm", "--", "--partition=none")
    assert "Slurm refuses" in lab.run(*slurm, expected=2)
    assert "Would copy" in lab.run(*ON_HOSTS, "--dry-run")
    assert not (lab.home / "runs").exists() and not list(lab.folder.glob("*/.raysearch"))
    assert not any(map(lab.processes, HOSTS))


def test_hosts_train_a_search_that_is_stopped_and_resumed(lab, local, neighbour):
    for host in HOSTS:
        shutil.rmtree(lab.folder / host / ".cache", ignore_errors=True)
    tracked = ("--set", "tracking={tensorboard: true, mlflow: 'sqlite:///mlflow.db'}")
    client = lab.start(*ON_HOSTS, *tracked)
    held_on_both(lab, client)
    os.killpg(client.pid, signal.SIGINT)
    until(lambda: "The job goes on without this terminal" in client.log.read_text())
    assert f"Copying /mnt/laptop/{PHOTOS} (96 files" in client.log.read_text()
    assert "other settings" in lab.run(*ON_HOSTS, expected=2)
    assert "The job was stopped" in lab.run("raysearch", "stop", "runs/tiny")
    assert neighbour()
    assert not list((lab.folder / "worker").glob("**/*.png")), "resident data stays on the head"

    sent = stamps(lab.folder / "head" / ".cache" / "raysearch" / "inputs")
    output = resume_on_both(lab, lab.start(*ON_HOSTS, *tracked))
    assert "Copying /mnt" not in output and stamps(lab.folder / "head/.cache/raysearch/inputs") == sent
    assert "Trials: 5 done" in output and "Report: runs/tiny/report.html" in output
    assert neighbour()
    assert {len(steps) for steps in lab.steps().values()} <= set(range(TRIAL, TRIAL + EPOCH + 1))
    assert_at_home(run := lab.home / "runs" / "tiny", local)
    assert len(list(run.glob("tensorboard/*/events*"))) == 5
    assert sqlite3.connect(run / "mlflow.db").execute("select count(*) from runs").fetchone() == (5,)
    assert "light" in lab.run("raysearch", "predict", "runs/tiny", f"{PHOTOS}/light/1.png").splitlines()[-1]
    assert not list(lab.folder.glob("**/owned"))


def test_streamed_data_reaches_the_worker_and_a_killed_worker_and_client_lose_nothing(lab, local, neighbour):
    client = lab.start(*ON_HOSTS, *STREAMED, "--out", "streamed")
    held = held_on_both(lab, client)
    os.killpg(client.pid, signal.SIGKILL)
    status = json.loads(lab.run("raysearch", "status", "streamed", "--json"))
    assert status["state"] == "running" and status["running"]
    assert "still running" in lab.run("raysearch", "fetch", "streamed")
    assert list(lab.home.glob("streamed/trials/*/checkpoint.safetensors"))
    (lab.control / f"hold-{HOLD + 1}").unlink()
    lab.on("worker", "kill", "-9", held["worker"])
    client = lab.start(*ON_HOSTS, *STREAMED, "--out", "streamed")
    until(lambda: "lost its worker" in client.log.read_text(), client)
    release(lab)
    assert "running already" in lab.finish(client)
    assert neighbour()
    assert sorted(map(len, lab.steps().values())) == [TRIAL] * 3 + [TRIAL + 2]
    assert_at_home(lab.home / "streamed", local, finishers={"head"})  # It may end before the worker is back.


def test_a_worker_without_weights_or_a_network_fine_tunes_and_killed_hosts_leave_nothing(lab, neighbour):
    put_in_hub_cache(lab.home / ".cache" / "huggingface" / "hub", SMALL_TIMM)
    space = SPACE | {"model": {"timm": SMALL_TIMM, "pretrained": True}, "references": {}}
    (lab.home / "pretrained.yaml").write_text(json.dumps(space))
    nvidia_smi = lab.folder / "worker" / "nvidia-smi"
    nvidia_smi.write_text("#!/bin/sh\necho 0; echo 1")
    nvidia_smi.chmod(0o755)
    (lab.folder / "worker" / ".bash_profile").write_text(". ~/.bashrc; PATH=~:$PATH")
    submit = ("raysearch", "submit", "pretrained.yaml", "--hosts", "head,worker", "--out", "pretrained")
    assert "worker has no GPU 2" in lab.run(*submit, "--gpu-ids", "worker=2", expected=2)

    client = lab.start(*submit, "--gpu-ids", "worker=1")
    held_on_both(lab, client)
    raylet = pid_of(lab, "worker", r"^\S+/raylet .*/tmp/raysearch-")
    assert "CUDA_VISIBLE_DEVICES=1" in lab.on("worker", "cat", f"/proc/{raylet}/environ").split("\0")
    assert int(re.search(r"open files +(\d+)", lab.on("worker", "cat", f"/proc/{raylet}/limits"))[1]) > 1024
    (lab.control / "hold-1").touch()
    for step in (HOLD + 1, HOLD):
        (lab.control / f"hold-{step}").unlink()
    held_on_both(lab, client, step=1)  # Each host has finished a trial.

    lab.on("worker", "kill", "-9", pid_of(lab, "worker", "remote work$"))
    until(lambda: "worker (10.77.0.3) is lost" in client.log.read_text(), client)
    os.killpg(client.pid, signal.SIGKILL)
    lab.on("head", "kill", "-9", pid_of(lab, "head", "remote supervise"))
    assert "ray stop" not in lab.run("raysearch", "stop", "pretrained") + lab.job_logs()
    until(neighbour)
    trials = raysearch.load(lab.home / "pretrained").trials
    assert set(trials.query("status == 'completed'")["node"]) == set(HOSTS)
    assert "failed" not in set(trials["status"])
    assert not any((lab.folder / host / ".cache" / "huggingface" / "hub").exists() for host in HOSTS)


def test_a_slurm_job_that_is_requeued_loses_nothing(lab, local, neighbour):
    submit = ("raysearch", "submit", "/mnt/laptop/space.yaml", "--out", "/mnt/laptop/slurm", *STREAMED)
    client = lab.start(*submit, "--slurm", "--nodes", 2, "--", "--comment=a b; c", "--gpus=2", cwd="/srv")
    held_on_both(lab, client)
    job, memory, comment = lab.run("squeue", "--noheader", "--format=%i %m %k").strip().split(maxsplit=2)
    assert (memory, comment) == ("12G", "a b; c")
    lab.run("scontrol", "requeue", job)
    until(lambda: "Waiting in Slurm's queue" in client.log.read_text().rpartition("Search:")[2], client)
    assert "queue" in lab.run("raysearch", "status", "slurm")
    assert "Slurm has started the job again" in resume_on_both(lab, client)
    assert neighbour() and not lab.run("squeue", "--noheader")
    assert sorted(map(len, lab.steps().values())) == [TRIAL] * 2 + [TRIAL + 2] * 2
    assert_at_home(lab.home / "slurm", local)


def test_max_hours_ends_a_job_without_the_laptop(lab, neighbour):
    lab.run(*ON_HOSTS, "--out", "/srv/shared", "--max-hours", 0.004, "--detach")
    until(neighbour)
    assert "reached --max-hours 0.004" in lab.run("raysearch", "fetch", "/srv/shared", expected=1)


def test_rays_launcher_starts_wakes_and_releases_on_moto_within_the_manuals_policy(hosts):
    only_loopback = ("unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
    output = hosts.run(*only_loopback, "python", Path(__file__).with_name("launch_on_moto.py"))
    needed = set(json.loads(output.splitlines()[-1]))
    (policy,) = re.findall(r"```json\n(.*?)```", (ROOT / "docs" / "clusters.md").read_text(), re.S)
    assert {action for part in json.loads(policy)["Statement"] for action in part["Action"]} == needed


def test_the_launchers_cluster_stops_without_the_laptop(lab, local):
    """The last, since the launcher ends every Ray on its machines."""
    lab.run(
        "raysearch", "submit", "space.yaml", "--cluster", "cluster.yaml", *STREAMED, "--out", "up", "--detach"
    )
    held_on_both(lab)
    release(lab)
    until(lambda: not any(map(lab.processes, HOSTS)))
    assert "raysearch fetch up" in lab.run("raysearch", "status", "up")
    assert "Report: up/report.html" in lab.run("raysearch", "fetch", "up")
    assert_at_home(lab.home / "up", local)

    # The head's key was trusted once. Under another, the launch sends nothing.
    known_hosts = lab.home / ".ssh" / "known_hosts"
    assert "10.77.0.2" in lab.run("ssh-keygen", "-F", "10.77.0.2")
    lab.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "other")
    known_hosts.write_text(f"10.77.0.2 {(lab.home / 'other.pub').read_text()}")
    output = lab.run("raysearch", "submit", "space.yaml", "--cluster", "cluster.yaml", expected=2)
    assert "Host key verification failed" in output
