"""Every registered step, corruption, recipe and evaluation under CUDA's rules."""

import pytest
import torch
from PIL import Image

import raysearch
from benchmarks.launches import for_a_batch, for_a_step
from raysearch.cluster.doctor.examination import check
from raysearch.cluster.doctor.exercises import RECIPES, REQUIRED, example_steps, exercises
from raysearch.corruptions import corrupt
from raysearch.data import prepare
from raysearch.evaluation.plan import KINDS
from raysearch.hardware import Hardware
from raysearch.measure.evaluator import Evaluator
from raysearch.spec import load_spec
from raysearch.spec.augment import AUGMENTATIONS
from raysearch.spec.corruptions import BUILT_IN_CORRUPTIONS
from raysearch.spec.final import ANALYSES
from raysearch.tasks.classification.spec import CLASSIFICATION
from raysearch.training.checkpoint import restore, snapshot
from raysearch.training.trainer import Trainer
from tests.hardware.simulation import is_on_gpu, simulated_gpu
from tests.support import TINY

pytestmark = pytest.mark.slow


CUDA = torch.device("cuda")
LINEAR = """
from torch import nn

def make(num_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, num_classes))
"""
NOISE = {"gaussian": {"sigma": 0.1}}
FAMILIES = {
    **{kind: {"augment": [{kind: REQUIRED.get(kind, {})}]} for kind in AUGMENTATIONS},
    **{name: {"augment": [NOISE], "train": recipe} for name, recipe in RECIPES.items()},
    "late bass": {"augment": [NOISE, "bass"]},
    "one_of": {"augment": [{"one_of": [NOISE, "bass"]}]},
    "consistency": {"augment": [NOISE], "train": {"consistency": 12}},
}


def ones():
    return torch.ones(2, device="cuda")


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: ones() + torch.ones(2),
        lambda: torch.cat([torch.ones(2), ones()]),
        lambda: torch.ones(2)[ones().long()],
        lambda: torch.nn.Linear(2, 2)(ones()),
        lambda: torch.rand(2, device="cuda", generator=torch.Generator()),
        lambda: torch.rand(2, generator=torch.Generator("cuda")),
        lambda: ones()[:1].numpy(),
    ],
)
def test_the_simulation_refuses_what_cuda_does(mistake):
    with simulated_gpu(), pytest.raises((RuntimeError, TypeError), match=r"GPU|another device"):
        mistake()


@pytest.mark.parametrize(
    "waiting",
    [
        lambda: ones().sum().item(),
        lambda: bool(ones().any()),
        lambda: ones().tolist(),
        lambda: ones().cpu(),
        lambda: torch.ones(2).cuda(),
        lambda: torch.tensor([1.0], device="cuda"),
        lambda: ones()[ones() > 0],
        lambda: ones()[[1, 0]],
        lambda: torch.where(ones() > 0),
        lambda: ones().repeat_interleave(ones().long()),
    ],
)
def test_the_simulation_notes_a_wait(waiting):
    with simulated_gpu() as gpu:
        (ones() * torch.tensor(2.0)).cumsum(0)[1:]
        assert not gpu.waits
        waiting()
        assert gpu.waits


def assert_steps_never_wait(family, *overrides, bfloat16=True):
    train = {"batch_size": 8, "lr": 0.01}
    spec = load_spec(TINY | {"train": train, "families": {"own": family}}, overrides)
    data = prepare(spec.data)
    with simulated_gpu(bfloat16) as gpu:
        trainer = Trainer(spec.examples[1], 0, data, Hardware(CUDA, 1))
        batches = trainer.batches()
        trainer.step(*next(batches), lr=0.01)
        for _ in range(trainer.batches_at_once - 1):
            next(batches)
        gpu.waits.clear()
        loss = trainer.step(*next(batches), lr=0.01)
        assert gpu.waits == []
        assert loss.is_cuda and loss.isfinite()
        assert restore(trainer, snapshot(trainer))
        trainer.step(*next(batches), lr=0.01)
        assert not trainer.has_diverged()
    return trainer


@pytest.mark.parametrize("name", [name for name in FAMILIES if name not in ("transform", "corrupt")])
def test_a_training_step_stays_on_the_device_and_never_waits(name):
    """Another library's transform and a corruption may wait, and the manual says so."""
    assert_steps_never_wait(FAMILIES[name])


def test_a_step_with_corruptions_stays_on_the_device():
    spec = load_spec(TINY | {"families": {"own": FAMILIES["corrupt"]}})
    data = prepare(spec.data)
    with simulated_gpu():
        trainer = Trainer(spec.examples[1], 0, data, Hardware(CUDA, 1))
        loss = trainer.step(*next(trainer.batches()), lr=0.01)
        assert loss.is_cuda and loss.isfinite()


@pytest.mark.parametrize(
    "setting", ["data.stream=true", "model=fast", "model=shake-shake-112", "data.image_size=72"]
)
def test_nor_does_it_with_other_data_or_networks(setting):
    assert_steps_never_wait({"augment": [NOISE]}, setting)


@pytest.mark.parametrize("name", ["sgd", "adamw", "muon", "trades"])
def test_nor_in_float16(name):
    assert assert_steps_never_wait(FAMILIES[name], bfloat16=False).scaler.is_enabled()


def test_no_augmentation_launches_more_than_resnet18s_step():
    steps = [step for kind, step in example_steps().items() if kind != "transform"]
    with simulated_gpu():
        assert max(for_a_batch(step, batch=2) for step in steps) < for_a_step(batch=2)


@pytest.mark.parametrize("name", BUILT_IN_CORRUPTIONS)
def test_a_corruption_takes_draws_from_the_device(name):
    with simulated_gpu():
        images = torch.rand(2, 3, 16, 16, device="cuda")
        result = corrupt(images, name, 3, torch.Generator("cuda"))
        assert result.is_cuda and not torch.equal(result, images)


@pytest.mark.parametrize(
    "exercise",
    [
        pytest.param(each, id=each.name, marks=[pytest.mark.slow] * (each.name == "autoattack"))
        for each in exercises()
    ],
)
def test_the_device_gives_the_cpus_answer(exercise):
    with simulated_gpu():
        outcome = check(exercise, CUDA)
    assert outcome.problem is None and outcome.difference is not None


def test_a_whole_run_measures_every_kind_of_evaluation_on_the_device(tmp_path, monkeypatch):
    for number in range(4):
        (folder := tmp_path / "night" / str(number % 2)).mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), 60 * number).save(folder / f"{number}.png")
    sizes = {"train_limit": 64, "validation": 20, "test_limit": 20}
    space = TINY | {
        "data": TINY["data"] | sizes | {"shifted": {"night": str(tmp_path / "night")}},
        "train": TINY["train"] | {"epochs": 2, "augment_from": "25%", "head": "fitted"},
        "families": {"bass": {"augment": ["bass"]}},
        "selection": {
            "min_clean_accuracy": 0,
            "sigmas": 0.2,
            "corruptions": {"names": "fog", "severities": 1},
        },
        "final": {
            "corruptions": {"source": "generated", "names": "contrast"},
            "balanced_images": True,
            "attacks": [{"name": name, "eps": 0.5, "images": 4} for name in ("pgd", "cw", "autoattack")],
            "analyses": {"names": list(ANALYSES), "images": 4, "max_frequency": 1, "grid": 3},
        },
        "resources": {"cpu": 1, "gpu": 1},
    }
    measured, run = set(), Evaluator.run

    def noting(evaluator, job):
        measured.add((job.evaluation.kind, evaluator.hardware.device.type))
        return run(evaluator, job)

    monkeypatch.setattr(Evaluator, "run", noting)
    with simulated_gpu():
        trained = raysearch.run(space, out=tmp_path / "run", in_process=True)
        model = trained.model("bass")
        audit = {key: space[key] for key in ("data", "resources")} | {"final": TINY["final"]}
        (tmp_path / "linear_net.py").write_text(LINEAR)
        audit |= {"references": {"own": "linear_net:make"}, "code": str(tmp_path)}
        audited = raysearch.run(audit, out=tmp_path / "audit", in_process=True)
    assert trained.unfinished == audited.unfinished == []
    assert measured >= {(kind, "cuda") for kind, own in KINDS.items() if own.suits(CLASSIFICATION)}
    assert not any(map(is_on_gpu, model.parameters()))
