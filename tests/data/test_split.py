import pickle
import shutil
import threading
import warnings

import numpy as np
import pytest
import torch

from raysearch.data.decode import Framing
from raysearch.data.reader import BATCHES_AHEAD
from raysearch.errors import InputError

CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))


def epoch(split, order, batch_size=4, device="cpu", crop=True, seed=0, workers=0):
    batches = split.training_batches(order, batch_size, device, crop=crop, seed=seed, workers=workers)
    return [torch.cat(column) for column in zip(*batches, strict=True)]


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("stream", [False, True])
def test_batches(kit, tmp_path, stream, device):
    resident, data = kit.load(kit.folders(tmp_path)), kit.load(tmp_path, stream=stream)
    assert data.train.resident is not stream
    assert (kit.fingerprints(data), data.mean, data.std) == (
        kit.fingerprints(resident),
        resident.mean,
        resident.std,
    )
    images, labels = resident.train.on(device)
    assert (images.dtype, labels.dtype, images.shape) == (torch.uint8, torch.int64, (14, 3, 12, 12))

    batches = list(data.train.batches(4, device, start=3, stop=99, workers=2))
    assert [len(part) for _, part in batches] == [4, 4, 3]
    assert torch.equal(torch.cat([part for part, _ in batches]), images[3:])
    order = torch.tensor([9, 0, 13, 2, 5])
    served = epoch(data.train, order, device=device, workers=3)
    assert all(map(torch.equal, served, (images[order], labels[order], order.to(device))))


def test_read_only_pixels_are_shared_without_a_copy_or_a_warning(kit):
    split = kit.load("digits", train_limit=33).train
    buffers = []
    stored = pickle.dumps(split, protocol=5, buffer_callback=buffers.append)
    first, second = (pickle.loads(stored, buffers=[b.raw().toreadonly() for b in buffers]) for _ in range(2))
    assert not first.pixels.flags.writeable
    with warnings.catch_warnings(action="error"):
        images, _ = first.on("cpu")
    assert np.shares_memory(images.numpy(), first.pixels)
    assert second.on(torch.device("cpu"))[0] is images


def test_random_crops_depend_on_seed_and_position_alone(kit, tmp_path):
    train = kit.load(kit.folders(tmp_path, height=90, width=120), image_size=72, validation=2, test=4).train
    order = torch.arange(len(train))
    images = epoch(train, order)[0]
    assert images.shape == (14, 3, 72, 72)
    assert torch.equal(epoch(train, order.flip(0), batch_size=5, workers=3)[0].flip(0), images)
    assert (epoch(train, order, seed=1)[0] != images).flatten(1).any(1).all()
    assert np.array_equal(epoch(train, order, crop=False)[0].permute(0, 2, 3, 1), kit.pixels(train))


def test_streaming_reads_a_bounded_way_ahead_and_stops_with_its_consumer(kit, tmp_path, monkeypatch):
    train = kit.load(kit.folders(tmp_path), stream=True).train
    rendered, render = [], Framing.render
    monkeypatch.setattr(Framing, "render", lambda *arguments: rendered.append(1) or render(*arguments))
    batches = train.batches(2, "cpu", workers=2)
    next(batches)
    batches.close()
    assert 2 <= len(rendered) <= 2 * (1 + BATCHES_AHEAD)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("decode")]


def test_what_is_too_big_for_the_device_streams(kit, monkeypatch):
    monkeypatch.setattr("raysearch.data.dataset.RESIDENT_BYTES", 1797 * 64 - 1)
    assert not kit.load("digits").train.resident
    assert kit.load("digits", stream=False).train.resident


def test_files_that_change_or_vanish_during_a_run(kit, tmp_path):
    resident, streamed = kit.load(kit.folders(tmp_path)).train, kit.load(tmp_path, stream=True).train
    assert streamed.reachable()
    kit.files(tmp_path, [path.relative_to(tmp_path) for path in tmp_path.glob("a/*")], kit.noise(10, seed=1))
    with pytest.raises(InputError, match="changed during the run"):
        kit.pixels(streamed, workers=2)
    shutil.rmtree(tmp_path)
    assert (resident.reachable(), streamed.reachable()) == (True, False)
