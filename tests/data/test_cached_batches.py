"""What trials share: decoded images, random crops, noise, corruptions and features."""

import io
import os
import shutil
from dataclasses import replace
from pathlib import Path
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from raysearch.data import batch_keys, cache, gpu_cache
from raysearch.data.batch_cache import BatchCache
from raysearch.data.batch_keys import batch_key
from raysearch.data.decode import Framing
from raysearch.data.split import to_float
from raysearch.measure import damaged_batches
from raysearch.measure.damaged_batches import corrupted, noise_pattern
from raysearch.measure.scoring import on_shared_images, under_noise
from raysearch.models import Classifier
from raysearch.pipeline.stopwatch import Stopwatch
from raysearch.spec import load_spec
from raysearch.spec.identity import stream_seed
from raysearch.store import cache_folder
from raysearch.tasks.classification.features import SharedBackbone
from raysearch.tasks.runtime import task_runtime
from tests.hardware.simulation import simulated_gpu

TASK = task_runtime("classification")
CPU = torch.device("cpu")
SIDE = 72
IMAGES = 14


@pytest.fixture
def load(kit, tmp_path):
    folder = kit.folders(tmp_path, height=90, width=120)
    yield lambda **settings: kit.load(folder, image_size=SIDE, validation=2, test=4, **settings).train
    gpu_cache.release()


@pytest.fixture
def train(load):
    """With an empty cache."""
    split = load()
    shutil.rmtree(cache.cache_folder())
    return split


@pytest.fixture
def rendered(monkeypatch, train):
    calls, decode = [], Framing._decoded
    monkeypatch.setattr(Framing, "_decoded", lambda *arguments: calls.append(1) or decode(*arguments))
    return calls


def epoch(split, seed=None, device="cpu", workers=0):
    order = torch.arange(len(split))
    batches = split.training_batches(order, 4, device, crop=seed is not None, seed=seed, workers=workers)
    return torch.cat([images for images, _, _ in batches])


def shelf(name):
    return sorted((cache.cache_folder() / name).glob("*"))


@pytest.mark.parametrize("seed", [None, 5])
def test_each_image_is_rendered_once_and_keeps_its_pixels(train, rendered, seed):
    first = epoch(train, seed, workers=2)
    assert torch.equal(epoch(replace(train), seed), first) and len(rendered) == IMAGES
    assert torch.equal(epoch(replace(train, cached=False), seed), first) and len(rendered) == 2 * IMAGES


def test_one_decoding_serves_the_next_epochs(train, rendered):
    list(
        train.training_batches(
            torch.arange(IMAGES), 4, "cpu", crop=True, seed=0, workers=2, next_seeds=[1, 2]
        )
    )
    cached = [epoch(train, seed) for seed in range(3)]
    assert len(rendered) == IMAGES
    assert all(torch.equal(cached[seed], epoch(replace(train, cached=False), seed)) for seed in range(3))


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_crops_at_several_scales_are_the_same_together_and_alone(kit, kind):
    Image.fromarray(kit.noise(1, height=150, width=200)[0]).save(file := io.BytesIO(), kind)
    framing = Framing(3, 16, 16)
    together = framing.random_crops(file.getvalue(), [Random(seed) for seed in range(20)])
    for seed, crop in enumerate(together):
        assert np.array_equal(crop, next(framing.random_crops(file.getvalue(), [Random(seed)])))


def test_another_seed_framing_or_file_gets_its_own_pixels(load, train, tmp_path):
    assert not torch.equal(epoch(train, seed=0), epoch(train, seed=1))
    before, before_key = epoch(train), batch_key(next(train.batches(IMAGES, "cpu"))[0])
    squashed = replace(train.reader, framing=replace(train.reader.framing, fit="squash"))
    assert not torch.equal(epoch(replace(train, reader=squashed)), before)

    changed = Path(train.reader.images.path(int(train.reader.rows[0])))
    changed.write_bytes(changed.read_bytes() + b"\0")
    after = load()
    assert batch_key(next(after.batches(IMAGES, "cpu"))[0]) != before_key
    assert after.reader.key != train.reader.key


def test_a_set_that_is_told_to_stream_is_not_cached(load):
    epoch(load(stream=True))
    assert not shelf("decoded")


@pytest.mark.parametrize("damage", ["a bit", "a checksum", "cut short", "emptied", "removed"])
def test_a_damaged_file_of_pixels_is_mended_even_during_a_pass(train, rendered, damage):
    expected = epoch(train)
    batches = train.batches(4, "cpu")
    first, _ = next(batches)
    (file,) = shelf("decoded")
    content = bytearray(file.read_bytes())
    if damage == "removed":
        file.unlink()
    elif damage in ("cut short", "emptied"):
        file.write_bytes(content[: len(content) // 2 if damage == "cut short" else 0])
    else:
        content[len(content) // 2 if damage == "a bit" else -1] ^= 1
        file.write_bytes(content)
    assert torch.equal(torch.cat([first, *(images for images, _ in batches)]), expected)
    assert torch.equal(epoch(train), expected) and len(rendered) > IMAGES
    rendered.clear()
    assert torch.equal(epoch(train), expected) and not rendered


def test_a_full_shelf_keeps_what_is_in_use_and_gives_up_the_rest(train, monkeypatch):
    expected = epoch(replace(train, cached=False), seed=1)
    monkeypatch.setitem(cache_folder.SHELF_BYTES, "random-crops", int(1.5 * IMAGES * 3 * SIDE**2))
    epoch(train, seed=0)
    (first,) = shelf("random-crops")
    assert torch.equal(epoch(train, seed=1), expected) and shelf("random-crops") == [first]
    os.utime(first, (0, 0))
    assert torch.equal(epoch(train, seed=1), expected)
    assert len(shelf("random-crops")) == 1 and not first.exists()


def test_a_full_disk_gets_no_pixels_and_takes_back_their_room(train, monkeypatch):
    expected = epoch(train)
    assert cache_folder.give_up_room(cache.cache_folder(), 1) >= expected.nbytes
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0, total=2**40))
    assert torch.equal(epoch(train), expected) and not shelf("decoded")


def test_tensors_beyond_a_shelfs_bound_are_computed_and_not_kept(monkeypatch):
    monkeypatch.setitem(cache_folder.SHELF_BYTES, "damaged", 10_000)
    batches = BatchCache("damaged")
    for number in range(5):
        assert batches.remembered(cache.key_of(number), CPU, lambda: torch.ones(1000)).sum() == 1000
    assert len(shelf("damaged")) == 2


@pytest.mark.parametrize("memory", [2**30, 2**20])
def test_a_set_stays_on_a_gpu_if_it_fits(train, rendered, monkeypatch, memory):
    expected = epoch(replace(train, cached=False))
    with simulated_gpu() as gpu, monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "mem_get_info", lambda _: (memory, memory))
        next(train.batches(3, "cuda", start=2))
        epoch(train, device="cuda")
        shutil.rmtree(cache.cache_folder())
        rendered.clear()
        images = epoch(train, device="cuda")
        assert images.is_cuda and gpu.waits == []
        assert torch.equal(images.cpu(), expected)
    assert len(rendered) == (0 if memory == 2**30 else IMAGES)


def test_images_that_were_changed_have_no_key(train):
    images, _ = next(train.batches(4, "cpu"))
    pixels = to_float(images)
    assert batch_key(pixels) not in (None, batch_key(images))
    assert batch_key(pixels.flip(3)) is None and batch_key(pixels.mul_(0.5)) is None


def test_noise_is_drawn_once_and_is_what_it_was(monkeypatch):
    clean = to_float(torch.zeros(2, 3, 8, 9, dtype=torch.uint8))
    expected = torch.randn(2, 3, 8, 9, generator=torch.Generator().manual_seed(stream_seed("noise", 1)))
    assert torch.equal(noise_pattern(clean, 1), expected)
    assert not torch.equal(noise_pattern(clean, 0), expected)
    monkeypatch.delattr(torch, "randn")
    assert torch.equal(noise_pattern(clean, 1), expected)


def cell(split, name, severity=3, cached=True):
    batches = corrupted(split.batches(8, "cpu"), name, severity, TASK, cached=cached)
    return torch.cat([images for images, _ in batches])


def test_a_cell_is_corrupted_once_by_each_version_of_the_code(train, monkeypatch):
    expected = cell(train, "shot_noise", cached=False)
    assert torch.equal(cell(train, "shot_noise"), expected)
    assert not torch.equal(cell(train, "shot_noise", severity=1), expected)
    monkeypatch.setattr(damaged_batches, "apply_named", lambda images, **_: images * 0)
    assert torch.equal(cell(train, "shot_noise"), expected)
    monkeypatch.setattr(batch_keys, "code_version", lambda: "edited")
    assert not cell(train, "shot_noise").any()


def darken(images, severity, generator):
    return images * float(os.environ["SHARE"])


def test_the_users_corruption_is_known_by_what_it_gives(train, monkeypatch):
    keys = []
    for share in ("0.5", "0.25", "0.5"):
        monkeypatch.setenv("SHARE", share)
        images, _ = next(corrupted(train.batches(8, "cpu"), f"{__name__}:darken", 1, TASK, cached=True))
        keys.append(batch_key(images))
    assert keys[0] == keys[2] != keys[1]


def test_cached_features_are_right_and_are_found_without_waiting_for_the_gpu(train):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 4, 36, 36), nn.Flatten(), nn.Linear(16, 2))
    passes = []
    network.register_forward_pre_hook(lambda *_: passes.append(1))

    def scores(model):
        fog = corrupted(train.batches(8, "cuda"), "fog", 2, TASK, cached=True)
        noise = under_noise(model, train.batches(8, "cuda"), [0.1, 0.5], TASK)
        return noise["bits"], on_shared_images([model], fog, {"": False, "balanced": True}, TASK)[0]["bits"]

    with simulated_gpu() as gpu:
        model = Classifier(network, [0.5] * 3, [0.25] * 3).to("cuda").eval()
        shared = SharedBackbone(model, (3, SIDE, SIDE), 2)
        expected = scores(model)
        passes.clear()
        assert scores(shared) == expected and len(passes) == 2 * 5
        gpu_cache.release()
        gpu.waits.clear()
        assert scores(shared) == expected and len(passes) == 2 * 5
        assert not [wait for wait in gpu.waits if "/data/" in wait or "features.py" in wait]
        pixels = to_float(next(train.batches(8, "cuda"))[0])
        assert np.allclose(shared(pixels).cpu(), model(pixels).detach().cpu(), atol=1e-5)


def test_a_worker_with_part_of_a_gpu_keeps_only_that_part_of_the_share(monkeypatch):
    monkeypatch.setattr(gpu_cache, "_gpu_fraction", 1.0)
    device = torch.device("cuda")
    with simulated_gpu():
        twentieth = torch.cuda.mem_get_info(0)[1] // 20
        assert gpu_cache.has_room(twentieth, device)
        with gpu_cache.switched_off():
            assert not gpu_cache.has_room(1, device)
        gpu_cache.limit_to(0.25)
        assert gpu_cache.has_room(twentieth // 4, device)
        assert not gpu_cache.has_room(twentieth, device)


def test_the_estimate_times_decoding_and_not_the_cache(train, rendered):
    spec = load_spec({"data": {"source": "digits"}, "model": "small"})
    context = SimpleNamespace(spec=spec, data=SimpleNamespace(test=train))

    Stopwatch(context, in_process=True).decode()

    assert len(rendered) >= 2 * IMAGES  # A call that warms up, and at least one that is timed.
