import itertools

import pytest
import torch

from raysearch.data import prepare
from raysearch.hardware import Hardware, describe_error
from raysearch.spec import load_spec
from raysearch.spec.recipe import Train
from raysearch.spec.trial import Trial
from raysearch.store.folder import Folder
from raysearch.training import trainer as training
from raysearch.training.checkpoint import restore, snapshot, to_bytes
from raysearch.training.memory import memory_share
from raysearch.training.optimizers import learning_rate, make_optimizer
from raysearch.training.trainer import Trainer
from raysearch.training.trial import TrialRunner
from tests.support import TINY

CPU, CUDA = Hardware(torch.device("cpu"), 1), Hardware(torch.device("cuda"), 1)
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
BUSY = "families.noise.augment=[bass, {one_of: [{cutout: {width: 3}}, {gaussian: {sigma: 0.3}}]}]"


@pytest.fixture(scope="module")
def digits():
    return prepare(load_spec(TINY).data)


def trainer_for(data, *overrides, seed=0, hardware=CPU):
    spec = load_spec(TINY, overrides)
    return Trainer(spec.examples[1], seed, data, hardware)


def weights_after(trainer, epochs):
    for _ in range(epochs):
        trainer.history.append(trainer.run_epoch())
    return to_bytes(trainer.model.state_dict())


def test_a_trial_gives_the_same_weights_whatever_ran_before_it(digits):
    pixels = digits.train.pixels.copy()
    first = weights_after(trainer_for(digits, BUSY, "train.dropblock=0.9"), 2)
    assert weights_after(trainer_for(digits, BUSY, "train.dropblock=0.9", seed=1), 2) != first
    weights_after(trainer_for(digits, "families.noise.augment=[{bass: {tau: 1}}]"), 1)
    assert weights_after(trainer_for(digits, BUSY, "train.dropblock=0.9"), 2) == first
    assert (digits.train.pixels == pixels).all()


@pytest.mark.parametrize("recipe", ["train.dropblock=0.9", "train.optimizer=adamw"])
def test_a_checkpoint_resumes_to_the_same_weights(digits, recipe):
    straight = trainer_for(digits, BUSY, recipe)
    weights_after(straight, 1)
    saved, expected = snapshot(straight), weights_after(straight, 2)
    resumed = trainer_for(digits, BUSY, recipe)
    flipped = saved[:-9] + bytes([saved[-9] ^ 1]) + saved[-8:]
    assert not any(restore(resumed, damaged) for damaged in (saved[:-1], b"", flipped))
    assert restore(resumed, saved)
    assert weights_after(resumed, 2) == expected


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_training_learns(digits, precision):
    trainer = trainer_for(digits, f"train.precision={precision}", "train.epochs=8")
    weights_after(trainer, 8)
    assert trainer.history[-1].loss < trainer.history[0].loss / 2


def test_accumulated_passes_make_the_step_of_the_whole_batch(digits):
    whole, split = (trainer_for(digits, f"train.accumulate={passes}") for passes in (1, 3))
    views, labels = next(whole.batches())
    for trainer in (whole, split):
        trainer.model.eval()  # BatchNorm alone sees the difference.
        trainer.step(views, labels, lr=0.01)
    torch.testing.assert_close(split.model.state_dict(), whole.model.state_dict())


def test_an_overflow_in_the_first_step_is_skipped_without_harm(digits):
    trainer = trainer_for(digits)
    trainer.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**127)
    next(trainer.model.parameters()).register_hook(lambda gradient: gradient * torch.inf)
    trainer.step(*next(trainer.batches()), lr=0.1)
    assert trainer.scaler.get_scale() < 2.0**127
    assert not any(state["momentum_buffer"].any() for state in trainer.optimizer.state.values())


def test_schedules():
    def rates(**settings):
        return [learning_rate(Train(epochs=4, lr=1, **settings), step, 2) for step in range(0, 8, 2)]

    assert rates() == pytest.approx([1, 0.853553, 0.5, 0.146447], abs=1e-6)
    assert rates(schedule="step", milestones=(1, 3)) == pytest.approx([1, 0.1, 0.1, 0.01])
    assert rates(schedule="constant", warmup_epochs=2) == [0.25, 0.75, 1, 1]


def test_running_out_of_gpu_memory_says_what_to_change():
    assert "train.accumulate" in describe_error(torch.OutOfMemoryError("CUDA out of memory"))


@needs_cuda
def test_an_epoch_on_a_gpu_never_waits_for_it(digits):
    trainer = trainer_for(digits, BUSY, "train.precision=auto", hardware=CUDA)
    weights_after(trainer, 1)
    batches = trainer.batches()
    next(batches)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [trainer.step(*batch, lr=0.01) for batch in itertools.islice(batches, 5)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().all()


@needs_cuda
@pytest.mark.parametrize("compiled", [False, True])
def test_a_trial_on_a_gpu(digits, tmp_path, compiled):
    spec = load_spec(TINY, ["train.precision=auto", f"resources.compile={compiled}"])
    runner = TrialRunner(spec, digits, Folder(tmp_path), CUDA, pytest.fail)
    record = runner.train(Trial(spec.examples[1], "a", 0), (), lambda history: None)
    assert (record.status, record.device) == ("completed", torch.cuda.get_device_name())
    assert record.epochs[-1].loss < record.epochs[0].loss / 2
    assert 0 < memory_share(spec.examples[1], digits, CUDA) < 0.5


@pytest.mark.slow
def test_a_compiled_network_keeps_its_dropblock_after_one_without(digits, monkeypatch):
    compile_in_place = torch.nn.Module.compile
    monkeypatch.setattr(torch.nn.Module, "compile", lambda module: compile_in_place(module, backend="eager"))

    def trained(*overrides):
        spec = load_spec(TINY, ["train.batch_size=128", *overrides])
        return weights_after(training.trainer_for(spec, Trial(spec.examples[0], "", 0), digits, CPU), 1)

    without = trained("resources.compile=true")
    assert (
        trained("resources.compile=true", "train.dropblock=0.7") == trained("train.dropblock=0.7") != without
    )


def test_muon_takes_the_same_step_under_a_loss_scale_and_survives_an_overflow():
    def stepped(scale):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Conv2d(2, 4, 3), torch.nn.Flatten(), torch.nn.Linear(4, 2))
        optimizer = make_optimizer(model, Train(optimizer="muon"), torch.float16 if scale else torch.float32)
        scaler = torch.amp.GradScaler("cpu", scale or 1, enabled=bool(scale))
        scaler.scale(model(torch.rand(5, 2, 3, 3)).square().sum()).backward()
        scaler.step(optimizer)
        return model.state_dict()

    torch.testing.assert_close(stepped(1024.0), stepped(None))
    assert all(weight.isfinite().all() for weight in stepped(3e38).values())
