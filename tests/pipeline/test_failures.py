"""What a run says when its trials go wrong."""

import json
import re
import subprocess
import sys
import time

import pytest

import raysearch
from raysearch.pipeline.search.coordinator import Coordinator
from raysearch.results.progress import Progress, Watcher
from tests.support import TINY, new_state

FAULTY = """
import torch
from torch import nn

class Masked(nn.Sequential):
    def __init__(self, classes):
        super().__init__(nn.Flatten(), nn.Linear(64, classes))
        self.register_buffer("mask", torch.full((3, 3), -torch.inf).triu(1))

class Broken(Masked):
    steps = 0

    def forward(self, images):
        self.steps += self.training
        if self.steps > 1:  # The rehearsal takes one.
            raise RuntimeError("no luck")
        return super().forward(images)

def not_a_number(images, generator):
    return images * torch.nan if len(images) > 8 else images
"""


@pytest.fixture
def run(tmp_path, cli):
    def run(**keys):
        (tmp_path / "faulty.py").write_text(FAULTY)
        (tmp_path / "space.yaml").write_text(json.dumps(TINY | keys))
        return cli("run", tmp_path / "space.yaml", "--out", tmp_path / "run", "--in-process")

    return run


def test_when_every_trial_fails_the_cause_is_said_once(run, tmp_path):
    done = run(model="faulty:Broken", seeds=[0, 1, 2])
    assert done.returncode == 1
    assert done.stdout.count("Warning") == 1
    assert re.search("baseline.* 8 more .*RuntimeError: no luck", done.stdout)
    results = raysearch.load(tmp_path / "run")
    assert results.overview().empty
    assert "9 failed" in repr(results)


@pytest.mark.slow
def test_a_mask_is_no_divergence_and_an_augmentations_nan_is_its_own_fault(run, tmp_path):
    done = run(model="faulty:Masked", families={"nan": {"augment": ["faulty:not_a_number"]}})
    trials = raysearch.load(tmp_path / "run").trials
    assert list(trials["status"]) == ["completed", "failed"]
    assert re.match("not_a_number .*NaN.* epoch 1", trials["error"][1])
    assert "train.lr" not in done.stdout


def test_a_silent_trial_is_named_and_promises_no_time(tmp_path, caplog):
    state = new_state(tmp_path)
    trial_id = state.entries()[1].trial.trial_id
    heard = Progress.of(state, {trial_id: (2, 20.0, time.time() - 150)})
    assert (heard.running[0].silent_seconds, heard.seconds_left) == (None, 7 * 20)
    silent = {trial_id: (2, 0.1, time.time() - 170)}
    assert Progress.of(state, silent).seconds_left is None
    Coordinator(state, Watcher(), silent, slots=1).show_progress()
    assert re.search(r"noise \(W 3, σ 0.5, seed 0\) .* 3 min", caplog.text)


def test_a_worker_imports_the_users_code_without_writing_it_anywhere(tmp_path):
    sources = {
        "nets/big.py": "from nets.parts import one\nfrom .inner import two\ndef make(): return one + two",
        "nets/parts.py": "one = 1",
        "nets/inner/__init__.py": "two = 2",
    }
    program = f"""
import inspect
from raysearch.spec import code
code.install({sources!r}, "/project")
make = code.resolve("nets.big:make")
print(make(), inspect.getfile(make), inspect.getsource(make))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed.strip() == "3 /project/nets/big.py def make(): return one + two"
    assert not list(tmp_path.iterdir())
