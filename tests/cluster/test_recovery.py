"""Runs on a real Ray of several nodes, each disturbed in its own way and compared with an undisturbed one."""

import json
import os
import re
import shutil
import signal
import socket
from collections import Counter
from pathlib import Path

import pytest
import torch

import raysearch
from raysearch.cluster.session import environment
from raysearch.store.folder import Folder
from raysearch.store.lease import read_lease
from tests.support import ROOT, assert_same_tables, is_gone, loopback_cluster, stamps, wait_for

pytestmark = pytest.mark.cluster
LEVELS, EPOCH, TRIAL, CELLS = range(1, 7), 8, 24, 10
DECLARED_GPUS = Path(__file__).with_name("declared_gpus")


@pytest.fixture(scope="module")
def cluster(module_lab, s3):
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    head = {"num_cpus": 0, "include_dashboard": True, "dashboard_port": port}
    with loopback_cluster(**head) as cluster:
        for name in ("first", "second"):
            # Each node unpacks a job's folder afresh, which on one disk would replace the driver's own.
            cluster.add_node(runtime_env_dir_name=name)
        yield cluster


@pytest.fixture(scope="module")
def undisturbed(module_lab, cluster, tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    module_lab.start("--out", out, "--address", cluster.address)
    module_lab.finish()
    assert [len(module_lab.steps(level)) for level in LEVELS] == [TRIAL] * 6
    assert len({node for level in LEVELS for _, node in module_lab.steps(level)}) == 2
    assert len({pid for level in LEVELS for pid, _ in module_lab.steps(level)}) == 2, "workers are reused"
    module_lab.reset()
    return out


@pytest.fixture
def run(lab, cluster, undisturbed, tmp_path):
    """Starts a driver. At the end, its tables must be those of the undisturbed run."""
    yield lambda *more: lab.start("--out", tmp_path, "--address", cluster.address, *more)
    assert_same_tables(raysearch.load(tmp_path), raysearch.load(undisturbed))
    assert not [name for name in stamps(tmp_path) if "checkpoint" in name or "partial" in name]


def test_a_killed_worker_and_a_removed_node_cost_only_the_unfinished_epoch(lab, cluster, run):
    lab.hold(1, after=EPOCH + 2)
    lab.hold(6, after=2 * EPOCH + 4)
    run()
    ((worker, _),) = lab.held(1)
    os.kill(worker, signal.SIGKILL)
    lab.release(1)
    ((worker, lost),) = lab.held(6)
    lab.wait(lambda: all(len(lab.steps(level)) >= TRIAL for level in range(2, 6)))
    lab.wait(lambda: "6 done" in lab.log.read_text())
    cluster.remove_node(next(node for node in cluster.worker_nodes if node.node_id == lost), False)
    wait_for(lambda: is_gone(worker))  # It outlives its node by a moment, enough to finish so small a trial.
    lab.release(6)
    output = lab.finish()
    cluster.add_node(runtime_env_dir_name="third")
    assert "lost its worker" in output
    assert [len(lab.steps(level)) for level in LEVELS] == [TRIAL + 3, *[TRIAL] * 4, TRIAL + 5]


def test_a_worker_killed_in_the_final_stage_costs_one_cell(lab, run):
    lab.hold("final", after=3)
    run()
    os.kill(lab.held("final")[0][0], signal.SIGKILL)
    lab.release("final")
    lab.finish()
    assert len(lab.steps("final")) == CELLS + 1


def test_a_driver_stopped_in_any_way_resumes_where_it_was(lab, run, cli, tmp_path):
    finished = {}

    def stop(driver, how, workers):
        os.killpg(driver.pid, how)
        if how == signal.SIGKILL:
            lab.finish(-signal.SIGKILL)
        else:
            assert f"Resume with: raysearch run {lab.spec} --out {tmp_path}" in lab.finish(130)
            assert read_lease(Folder(tmp_path)) is None
        wait_for(lambda: all(is_gone(pid) for pid, _ in workers))
        assert json.loads(cli("status", tmp_path, "--json").stdout)["state"] == "stopped"
        finished.update(stamps(tmp_path, "*/*/*.json") | finished)

    for how in (signal.SIGKILL, signal.SIGINT, signal.SIGTERM):
        for level in LEVELS:
            lab.hold(level, after=len(lab.steps(level)) + EPOCH + 2)
        driver = run()
        workers = lab.held(*LEVELS, count=2)
        refused = cli("run", lab.spec, "--out", tmp_path)
        assert refused.returncode == 2
        assert f"in use by process {driver.pid}" in refused.stderr
        assert json.loads(cli("status", tmp_path, "--json").stdout)["state"] == "running"
        stop(driver, how, workers)

    lab.release(*LEVELS)
    lab.hold("final", after=6)
    stop(run(), signal.SIGKILL, lab.held("final", count=2))
    lab.release("final")
    assert 0 < len(raysearch.load(tmp_path).corruptions) < 3 * CELLS
    run()
    lab.finish()
    assert finished.items() <= stamps(tmp_path).items()
    # Each stop costs each of the two workers the three steps since its checkpoint, or one cell.
    assert sum(len(lab.steps(level)) for level in LEVELS) == 6 * TRIAL + 3 * 2 * 3
    assert len(lab.steps("final")) == CELLS + 2


def test_a_full_disk_and_damaged_files_lose_only_what_they_touch(lab, run, undisturbed, tmp_path):
    shutil.copytree(undisturbed, tmp_path, dirs_exist_ok=True)
    ids = raysearch.load(tmp_path).trials.dropna(subset="dim_level").set_index("dim_level")["trial_id"]
    record, weights = (tmp_path / "trials" / ids[1] / "record.json", tmp_path / "trials" / ids[2])
    score = next(path for path in tmp_path.glob("scores/*/*.json") if "shot_noise" in path.read_text())
    intact = stamps(tmp_path, "trials/*/*")

    os.truncate(record, 50)
    lab.hold(1, after=EPOCH + 2)
    run()
    lab.held(1)
    (lab.control / "full-1").touch()
    lab.release(1)
    output = lab.finish(1)
    assert "record.json is damaged" in output
    assert "checkpoint.safetensors: File too large" in output
    assert "intact" in output

    (lab.control / "full-1").unlink()
    for path in (record.with_name("checkpoint.safetensors"), weights / "weights.safetensors", score):
        os.truncate(path, 50)
    run()
    output = lab.finish()
    assert "checkpoint.safetensors was damaged" in output
    assert "weights.safetensors is damaged" in output
    assert f"{score.name} is damaged" in output
    assert [len(lab.steps(level)) for level in LEVELS] == [2 * EPOCH + TRIAL, TRIAL, 0, 0, 0, 0]
    changed = {name.split("/")[1] for name, _ in intact.items() - stamps(tmp_path).items()}
    assert changed == {ids[1], ids[2]}


def test_a_submitted_job_outlives_its_client_and_writes_to_s3(lab, cluster, undisturbed, s3, cli):
    url, out = f"http://{cluster.head_node.webui_url}", f"{s3}/runs/a"
    lab.hold(1, after=2)
    client = lab.start("--address", url, "--out", out, command="submit")
    lab.held(1)
    lab.wait(lambda: "Search: 7 trials" in lab.log.read_text())
    client.kill()
    assert json.loads(cli("status", out, "--json").stdout)["state"] == "running"
    lab.release(1)
    wait_for(lambda: read_lease(Folder(out)) is None)
    logs = Path(cluster.head_node.get_logs_dir_path()).glob("job-driver-*.log")
    assert "finished" in cli("status", out).stdout, [log.read_text() for log in logs]
    assert Folder(out).exists("report.html")
    assert_same_tables(raysearch.load(out), raysearch.load(undisturbed))


def test_submit_returns_the_exit_code_of_its_job(lab, cluster, tmp_path):
    url = f"http://{cluster.head_node.webui_url}"
    lab.start("--address", url, "--out", tmp_path, "--set", "resources.gpu=1", command="submit")
    assert re.search("1 CPU and 1 GPU.* no node", lab.finish(2))
    assert not stamps(tmp_path, "*.*").keys() - {"ray.log"}


@pytest.mark.skipif(torch.cuda.is_available(), reason="declares GPUs, and compares weights from a CPU")
@pytest.mark.parametrize(
    ("gpu", "expected"), [(1, [1, 2]), pytest.param(0.5, [2, 4], marks=pytest.mark.exhaustive)]
)
def test_an_autoscaling_cluster_is_waited_for_and_its_gpus_are_shared_out(lab, cluster, run, gpu, expected):
    launcher = Path.home() / "ray_bootstrap_config.yaml"
    kinds = {"gpu": {"max_workers": 2, "resources": {"CPU": 8, "GPU": 2}}}
    for level in LEVELS:
        lab.hold(level, after=0)
    added = []
    try:
        if gpu == 1:
            launcher.write_text(json.dumps({"available_node_types": kinds}))
        settings = [
            f"resources.gpu={gpu}",
            f"resources.wait_for_nodes={gpu != 1}",
            f"resources.pack={gpu != 1}",
        ]
        run(*(word for setting in settings for word in ("--set", setting)))
        lab.wait(lambda: f"Waiting for a node with 1 CPU and {gpu} GPU" in lab.log.read_text())
        with environment({"PYTHONPATH": os.pathsep.join([str(DECLARED_GPUS), str(ROOT)])}):
            added = [cluster.add_node(num_cpus=8, num_gpus=count) for count in (1, 2)]
        lab.wait(lambda: sum(len(lab.steps(level)) for level in LEVELS) >= sum(expected))
        at_once = Counter(node for level in LEVELS for _, node in lab.steps(level))
        lab.release(*LEVELS)
        assert ("`resources.pack` has no effect" in lab.finish()) == (gpu != 1)
    finally:
        launcher.write_text("{}")
        for node in added:
            cluster.remove_node(node, allow_graceful=False)
    assert at_once == {node.node_id: count for node, count in zip(added, expected, strict=True)}
    assert len({pid for level in LEVELS for pid, _ in lab.steps(level)}) == sum(expected)
    given = set((lab.control / "gpus").read_text().splitlines())
    assert len(given) == len({line.split()[0] for line in given}), "a process keeps its GPU"


@pytest.mark.skipif(torch.cuda.is_available(), reason="declares a GPU that is not there")
@pytest.mark.parametrize("pack", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_a_gpu_that_cannot_be_used_stops_the_run_before_any_step(lab, cluster, tmp_path, pack):
    node = cluster.add_node(num_cpus=1, num_gpus=1)
    try:
        settings = ["--set", "resources.gpu=1", "--set", f"resources.pack={pack}"]
        lab.start("--out", tmp_path, "--address", cluster.address, *settings)
        output = lab.finish(1)
    finally:
        cluster.remove_node(node, allow_graceful=False)
    assert re.search("cannot use the GPU.* torch", output)
    assert not list(tmp_path.glob("trials/*/*"))
