import json
import re
from dataclasses import replace

import pytest
import torch

from raysearch.cluster.doctor import examination
from raysearch.cluster.doctor.exercises import Exercise, exercises
from raysearch.cluster.doctor.machine import little_shared_memory, other_versions, this_machine
from tests.hardware.simulation import simulated_gpu


@pytest.fixture
def quick(monkeypatch):
    """Returns the exercises that the doctor then does."""
    chosen = [each for each in exercises() if each.name in ("bass", "fog", "pgd", "sgd")]
    monkeypatch.setattr(examination, "exercises", lambda: chosen)
    monkeypatch.setattr(examination, "_images_per_second", lambda hardware: 1234.0)
    monkeypatch.setattr("raysearch.cluster.doctor.diagnosis.ENOUGH_DISK", 0)
    monkeypatch.setattr("raysearch.cluster.doctor.machine.ENOUGH_SHARED_MEMORY", 0)
    return chosen


def test_a_sound_machine_has_nothing_to_change(cli, quick):
    with simulated_gpu():
        done = cli("doctor")
    assert done.returncode == 0 and done.stdout.endswith("Nothing to change.\n")
    assert "1 × simulated" in done.stdout and done.stdout.count("1 of 1 agree") == 4


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_without_a_gpu_no_agreement_is_claimed(cli, quick):
    assert "agree" not in cli("doctor").stdout
    (node,) = json.loads(cli("doctor", "--json").stdout)
    assert {check["difference"] for check in node["examination"]["checks"]} == {None}


def test_it_ends_with_what_to_change(cli, quick, monkeypatch, tmp_path):
    quick.append(Exercise("corruption", "skewed", lambda on: torch.full((2,), float(on.type == "cuda")), 0.1))
    quick.append(Exercise("attack", "mixed", lambda on: torch.ones(2, device=on) + torch.ones(2), 0.1))
    (tmp_path / "file").touch()
    monkeypatch.setenv("RAYSEARCH_CACHE", str(tmp_path / "file" / "cache"))
    with simulated_gpu():
        done = cli("doctor")
    cache, skewed, mixed = done.stdout.partition("What to change:\n")[2].splitlines()
    assert done.returncode == 1 and "Set RAYSEARCH_CACHE" in cache
    assert re.search("corruption skewed on simulated: .* 1 .*CPU", skewed)
    assert re.search("attack mixed on simulated: .*RuntimeError", mixed)


def test_other_versions_and_a_containers_default_shared_memory_are_named():
    here = replace(this_machine(), versions={"torch": "2.14.1+cpu", "timm": "1.0.2"})
    there = replace(here, versions={"torch": "2.14.1+cu130", "timm": "1.0.1"}, shared_memory_bytes=2**26)
    (sentence,) = other_versions(there, here)
    assert re.match("timm .*1.0.1 there.* 1.0.2 here", sentence)
    assert "only 64 MiB" in next(little_shared_memory(there))


def test_the_attacks_break_some_images_and_not_others():
    (pgd,) = (each for each in exercises() if each.name == "pgd")
    assert 0.2 < pgd.answer(torch.device("cpu")).mean() < 0.8
