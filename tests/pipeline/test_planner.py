"""The search of a folder in so many minutes. The speeds are fixed, so that no test depends on a clock."""

import json
import re
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import raysearch
from raysearch import InputError
from raysearch.cluster.placement import Placement
from raysearch.measure.latency import processor_name
from raysearch.pipeline.planner.timed_search import timed_search
from raysearch.pipeline.preflight import profiles
from raysearch.pipeline.search import deadline
from raysearch.pipeline.stopwatch import Stopwatch
from raysearch.results.progress import Watcher
from raysearch.spec import load_spec
from raysearch.spec.document import parse
from raysearch.store.manifest import Profile
from tests.support import FORMAT_1, stamps

NETS = """
import torch
from torch import nn

def make(num_classes):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        body = [nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten()]
    return nn.Sequential(*body, nn.Linear(24, num_classes))
"""
FEW_CELLS = ["final.corruptions.names=contrast", "selection.corruptions.names=saturate"]
SMALL = ["model=planned_nets:make", "data.image_size=16", *FEW_CELLS]


def write_photos(folder, side=24):
    random = np.random.default_rng(0)
    for number in range(60):
        (of_class := Path(folder, "ab"[number % 2])).mkdir(parents=True, exist_ok=True)
        pixels = random.integers(128, size=(12, 12, 3), dtype=np.uint8) + 100 * (number % 2)
        Image.fromarray(pixels).resize((side + 4, side)).save(of_class / f"{number}.png")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """A slow machine: 60 images cost what 1,200 would on two cores."""
    monkeypatch.chdir(tmp_path)
    write_photos("photos")
    Path("planned_nets.py").write_text(NETS)

    def forward(stopwatch, configuration):
        size = stopwatch._context.data.shape[1]
        return (0.3 if configuration.model.transformers else 0.1) * max(size / 96, 1) ** 2

    monkeypatch.setattr(Stopwatch, "_once", lambda *_: 0.0)
    monkeypatch.setattr(Stopwatch, "crowding", lambda _: 1.0)
    monkeypatch.setattr(Stopwatch, "forward", forward)
    monkeypatch.setattr(Stopwatch, "step", lambda *arguments: 8 * forward(*arguments))


def planned(minutes, *overrides, source="photos"):
    started = time.monotonic() + 3600  # So that the time which planning takes changes nothing.
    spec, _, limit = timed_search(
        source, None, overrides, minutes, Placement(in_process=True), Watcher(), started
    )
    return spec, limit


def test_more_minutes_buy_a_better_backbone_then_fine_tuning_then_grids_and_repeats():
    least, short, long = (planned(minutes)[0] for minutes in (6, 40, 2000))

    assert [str(model) for model in least.trained_models] == [
        "resnet18.a1_in1k",
        "mobilenetv3_large_100.ra_in1k",
    ]
    assert str(short.trained_models[-1]) == "facebook/dinov2-small"
    assert {"corrupted", "patch_gaussian"} <= short.families.keys() and not short.search.confirm
    assert {*long.families} == {"backbones", "corrupted", "patch_gaussian", "bass", "fine_tuned", "runner_up"}
    assert [long.budget(family) for family in ("patch_gaussian", "bass", "corrupted")] == [4, 4, 2]
    assert long.search.confirm == "pick" and long.train.epochs > short.train.epochs
    assert {str(spec.selection.min_clean_accuracy) for spec in (least, short, long)} == {"backbones - 2%"}


@pytest.mark.slow
def test_too_few_minutes_get_the_least_that_would_do():
    with pytest.raises(InputError, match="The least that would do") as refusal:
        planned(0.5)
    least = int(str(refusal.value).split("--minutes ")[2].split(",")[0])

    assert planned(least)[1].planning.minutes == least
    with pytest.raises(InputError):
        planned(least - 1)


@pytest.mark.slow
def test_without_minutes_it_plans_for_thirty_or_for_the_least(monkeypatch):
    assert planned(None)[1].planning.minutes == 30
    monkeypatch.setattr(Stopwatch, "forward", lambda *_: 2.0)
    assert planned(None)[1].planning.minutes > 30


@pytest.mark.parametrize("minutes", [0, -1, float("nan"), float("inf"), "5", True])
def test_minutes_are_a_positive_number(minutes):
    with pytest.raises(InputError, match=r"--minutes .*above 0"):
        planned(minutes)


@pytest.mark.slow
def test_images_grow_with_the_time_and_never_past_the_photographs_own():
    write_photos("large", side=170)
    sizes = [planned(minutes, source="large")[0].data.image_size for minutes in (30, 2000)]
    assert sizes == [96, 160]
    assert planned(2000)[0].data.image_size == 96
    assert planned(2000, "data.image_size=64", source="large")[0].data.image_size == 64


@pytest.mark.slow
@pytest.mark.parametrize("override", ["model=planned_nets:make", "families.backbones=null"])
def test_without_backbones_the_model_is_fine_tuned_and_z_falls_back_to_the_baseline(override):
    spec, _ = planned(40, override)
    assert "backbones" not in spec.families and "corrupted" in spec.families
    assert (len(spec.trained_models), str(spec.selection.min_clean_accuracy)) == (1, "baseline - 2%")


def test_families_that_are_given_are_not_planned():
    spec, _ = planned(2000, "families={mine: {augment: [{gaussian: {sigma: 0.1}}]}}")
    assert (list(spec.spaces), str(spec.selection.min_clean_accuracy)) == (
        ["baseline", "mine"],
        "baseline - 2%",
    )


def test_set_applies_to_the_plan_and_is_saved_with_it():
    overrides = ["train.epochs=2", "families.bass=null", "families.fine_tuned.train.feature_loss=0"]
    spec, limit = planned(200, *overrides, "model=planned_nets:make")

    assert {example.train.epochs for example in spec.examples[1:]} == {2}
    assert "bass" not in spec.spaces and spec.spaces["fine_tuned"].examples()[0].train.feature_loss == 0
    assert load_spec(parse(limit.new_plan, "the plan")).model_dump() == spec.model_dump()


@pytest.mark.slow
def test_plan_and_run_agree_and_more_minutes_keep_the_trials(cli):
    options = [part for assignment in SMALL for part in ("--set", assignment)]
    done = cli("run", "photos", "--in-process", "--minutes", 3, *options)
    assert done.returncode == 0, done.stderr
    assert (
        done.stdout.index("families:") < done.stdout.index("Estimate: about") < done.stdout.index("Trials:")
    )
    first, trained = raysearch.load("runs/photos").trials, stamps("runs/photos", "trials/*/*")
    plan = json.loads(cli("plan", "photos", "--json").stdout)
    assert plan["total"] == plan["done"] == len(first) > 1 and f"Search: {len(first)} trials" in done.stdout

    edited = Path("runs/photos/plan.yaml").read_text() + "# A note of the user's.\n"
    Path("runs/photos/plan.yaml").write_text(edited)
    for source in ("photos", "runs/photos/plan.yaml"):
        assert raysearch.run(source, in_process=True).unfinished == []
        assert stamps("runs/photos", "trials/*/*") == trained
    assert Path("runs/photos/plan.yaml").read_text() == edited

    wider = raysearch.run("photos", minutes=8, in_process=True)
    assert set(first["trial_id"]) < set(wider.trials["trial_id"])
    assert trained.items() < stamps("runs/photos", "trials/*/*").items()

    raysearch.run("runs/photos", overrides=["selection.min_clean_accuracy=50%"], in_process=True)
    assert (
        planned(None)[0].selection.min_clean_accuracy
        == load_spec("runs/photos/spec.yaml").selection.min_clean_accuracy
    )
    assert str(planned(None)[0].selection.min_clean_accuracy) == "50%"


@pytest.mark.slow
def test_a_wider_plan_leaves_what_was_set_as_it_is():
    given = ["families={mine: {train: {freeze: batch_norm}}}", "train.epochs=2"]
    raysearch.run("photos", minutes=3, overrides=[*SMALL, *given], in_process=True)

    spec, _ = planned(2000)

    assert (list(spec.families), spec.train.epochs, spec.final.corruptions.images) == (["mine"], 2, 100)


@pytest.mark.slow
@pytest.mark.parametrize(("budget", "baseline", "size"), [(5, "mobilenetv3", 128), (25, "resnet18", 96)])
def test_a_latency_budget_bounds_the_baseline_and_the_size(monkeypatch, budget, baseline, size):
    def profile(model, context, keeps_torch):
        at_96 = 2 if "mobilenet" in model.name else 20 if "resnet" in model.name else 50
        side = model.data.shape[-1]
        latency = at_96 * (side / 96) ** 2
        return Profile(input_size=side, parameters=1, latency_ms=latency, processor=processor_name())

    monkeypatch.setattr(profiles, "_profile", profile)
    write_photos("large", side=170)

    spec, _ = planned(2000, f"selection.max_latency={budget}ms", source="large")

    assert str(spec.model).startswith(baseline) and spec.data.image_size == size


@pytest.mark.slow
def test_the_time_to_export_each_network_is_planned_for(monkeypatch):
    free, _ = planned(40, *SMALL)
    monkeypatch.setattr(Stopwatch, "export", lambda *_: 36 * 60.0)

    costly, _ = planned(40, *SMALL)

    assert costly.trial_count < free.trial_count


@pytest.mark.slow
def test_editing_the_mix_changes_nothing_else_in_the_plan():
    model = "model=planned_nets:make"
    usual, edited = planned(200, model)[0], planned(200, model, "families.corrupted.train.lr=0.01")[0]
    assert {name: edited.budget(name) for name in edited.spaces} == {
        name: usual.budget(name) for name in usual.spaces
    }


@pytest.mark.slow
def test_a_machine_that_turns_out_slower_leaves_out_the_last_trials(cli, monkeypatch):
    class Clock:
        """Two minutes pass whenever it is read."""

        now = time.monotonic()

        @classmethod
        def monotonic(cls):
            cls.now += 120
            return cls.now

    command = ["run", "photos", "--in-process", "--minutes", 20, "--set", "search.confirm=false"]
    command += [part for assignment in (*SMALL, "train.epochs=1") for part in ("--set", assignment)]
    with monkeypatch.context() as slow:
        slow.setattr(deadline, "time", Clock)
        done = cli(*command)
    results = raysearch.load("runs/photos")
    left_out = json.loads(Path("runs/photos/manifest.json").read_text())["left_out"]

    assert (done.returncode, results.unfinished) == (0, [])
    assert re.search(rf"left out.*: {len(left_out)}\b", done.stdout) and left_out
    assert list(results.trials["family"])[:2] == ["baseline", "corrupted"]
    assert cli("evaluate", "runs/photos", "--in-process").returncode == 0

    assert cli("run", "photos", "--in-process").returncode == 0
    assert set(raysearch.load("runs/photos").trials["trial_id"]) == {*results.trials["trial_id"], *left_out}


@pytest.mark.parametrize("minutes", [None, 30])
def test_a_folder_search_of_format_3_goes_on_with_its_own_families(tmp_path, monkeypatch, minutes):
    monkeypatch.chdir(shutil.copytree(FORMAT_1.with_name("format-3"), tmp_path / "old"))
    before, trained = raysearch.load("run").trials, stamps("run", "trials/*/*")

    results = raysearch.run("photos", "run", minutes=minutes, in_process=True)

    assert (stamps("run", "trials/*/*"), results.unfinished) == (trained, [])
    assert results.trials[["trial_id", "family", "train_lr"]].equals(
        before[["trial_id", "family", "train_lr"]]
    )


@pytest.mark.slow
def test_the_backbones_that_ship_are_probed_and_one_is_fine_tuned(monkeypatch):
    """It downloads them from Hugging Face."""
    overrides = ["data.image_size=32", "train.epochs=1", "search.confirm=false", "families.bass=null"]
    overrides += ["families.patch_gaussian=null", "families.fine_tuned=null", "families.runner_up=null"]
    overrides += ["families.corrupted.train.feature_loss=5", *FEW_CELLS]

    results = raysearch.run("photos", overrides=overrides, in_process=True)

    trials = results.trials.drop_duplicates("trial_id")
    assert list(trials["family"]) == ["baseline", "backbones", "backbones", "corrupted"]
    assert set(trials["status"]) == {"completed"} and (trials["clean_accuracy"] > 0.7).all()
    assert len(list(Path("runs/photos/backbones").iterdir())) == 3
    for trial_id in trials["trial_id"][:3]:
        assert Path("runs/photos/trials", trial_id, "weights.safetensors").stat().st_size < 20_000
