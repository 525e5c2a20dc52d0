import json
import subprocess
import sys

import pytest
import torch

import raysearch
from tests.support import TINY

pytestmark = pytest.mark.slow


WITHOUT_RAY = "import sys; sys.modules['ray'] = None; from raysearch.cli import main; main()"


def test_a_run_needs_no_ray_and_says_how_to_do_without(tmp_path):
    (tmp_path / "space.yaml").write_text(json.dumps(TINY))

    def run(*more):
        command = [sys.executable, "-c", WITHOUT_RAY, "run", "space.yaml", *more]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    refused = run()
    assert refused.returncode == 2
    assert "add --in-process" in refused.stderr
    done = run("--in-process")
    assert (done.returncode, done.stderr) == (0, "")
    assert len(raysearch.load(tmp_path / "runs" / "tiny").summary) == 2


def test_resources_set_the_threads_and_the_caller_keeps_its_own_state(tmp_path):
    threads, random = torch.get_num_threads(), torch.get_rng_state()
    raysearch.run(TINY, out=tmp_path, in_process=True, overrides=["resources.cpu=2", "train.epochs=1"])
    records = [json.loads(file.read_text())["record"] for file in tmp_path.glob("trials/*/record.json")]
    assert [record["threads"] for record in records] == [2] * 3
    assert torch.get_num_threads() == threads
    assert torch.equal(torch.get_rng_state(), random)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_gpu_that_is_not_there_is_refused(tmp_path):
    with pytest.raises(raysearch.InputError, match="torch finds no GPU"):
        raysearch.run(TINY, out=tmp_path, in_process=True, overrides=["resources.gpu=1"])


def test_more_devices_than_this_machine_has_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    with pytest.raises(raysearch.InputError, match=r"train\.devices is 4.* 2 CPU"):
        raysearch.run(TINY, out=tmp_path, in_process=True, overrides=["train.devices=4"])
