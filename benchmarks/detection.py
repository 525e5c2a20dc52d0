"""Training a detector: speed against a plain torchvision loop, and memory as the data set grows.

The images are hard links to a few JPEG files of 640×480, each with ten boxes.
"""

import os
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from PIL import Image

from benchmarks.process import fresh_process
from raysearch.data import Dataset
from raysearch.hardware import Hardware
from raysearch.measure.scoring import under_noise
from raysearch.spec import Configuration
from raysearch.spec.data import Data
from raysearch.spec.recipe import Model
from raysearch.tasks.detection.data.dataset import prepare_boxes
from raysearch.training.trainer import Trainer, make_model

SIDE, BATCH, TIMED_IMAGES, ROUNDS = 256, 8, 64, 5
CLASSES = ("a", "b", "c")
RECIPE = {"batch_size": BATCH, "optimizer": "adamw", "lr": 1e-3, "crop": False, "precision": "float32"}
TIMED = Model.model_validate({"timm": "resnet18", "retinanet": {"channels": 64}})
SMALL = Model.model_validate({"timm": "test_resnet", "retinanet": {"channels": 16}})
"""For memory: a large network's own would hide any growth."""


def measure() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        figures = _speed(_folder(Path(scratch, "speed"), TIMED_IMAGES, 2))
        for count in (300, 3_000):
            with fresh_process() as fresh:
                peak, kept = fresh.submit(_peak, _folder(Path(scratch, str(count)), count, count)).result()
            figures[f"peak memory, training on and scoring {count:,} images (MB)"] = peak
            figures[f"their matches, as saved (MB, {count:,} images)"] = kept
    return figures


def _folder(root: Path, train: int, test: int) -> Path:
    """In the Pascal VOC layout."""
    from sklearn.datasets import load_sample_image

    photo, random = load_sample_image("china.jpg"), np.random.default_rng(0)
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    for split, count in (("train", train), ("test", test)):
        (root / split).mkdir(parents=True)
        Image.fromarray(photo).resize((640, 480)).save(original := root / f".{split}.jpg", quality=90)
        for number in range(count):
            os.link(original, root / split / f"{number}.jpg")
            starts = random.integers(0, 340, (10, 2))
            objects = "".join(
                f"<object><name>{random.choice(CLASSES)}</name><bndbox>{corners.format(*box)}</bndbox></object>"
                for box in np.hstack([starts, starts + random.integers(30, 140, (10, 2))])
            )
            (root / split / f"{number}.xml").write_text(f"<annotation>{objects}</annotation>")
    return root


def _data(folder: Path) -> Dataset:
    return prepare_boxes(Data(source=str(folder), validation=0, image_size=SIDE))


def _speed(folder: Path) -> dict[str, float]:
    """Only raysearch's side has Patch Gaussian as well. The plain loop gets the better of 0 and 2 workers."""
    data = _data(folder)
    noisy = Configuration.model_validate(
        {"augment": [{"patch_gaussian": {"width": 80, "sigma": 0.5}}], "train": RECIPE}
    )
    trainer = Trainer(noisy.replaced(model=TIMED), 0, data, hardware := Hardware.here())
    epochs = [trainer.run_epoch, *(_plain_loop(folder, data, workers, hardware.device) for workers in (0, 2))]
    rounds = np.array([[_seconds(epoch) for epoch in epochs] for _ in range(1 + ROUNDS)])[1:]
    ratios = rounds[:, 1:].min(1) / rounds[:, 0]
    return {
        "images a second": TIMED_IMAGES / float(np.median(rounds[:, 0])),
        "speed against a plain torchvision loop, median round (×)": float(np.median(ratios)),
        "the same in the worst round (×)": float(ratios.min()),
    }


def _plain_loop(folder: Path, data: Dataset, workers: int, device: torch.device) -> Callable[[], None]:
    """As in torchvision's detection tutorial, on the same network. The labels are read beforehand."""
    from torchvision import tv_tensors
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    network = make_model(Configuration(model=TIMED), data).network.to(device)
    optimizer = torch.optim.AdamW(network.parameters(), 1e-3)
    transform = v2.Compose(
        [v2.Resize(None, max_size=SIDE), v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32, scale=True)]
    )
    _, targets = next(data.train.batches(TIMED_IMAGES, "cpu"))

    class Images(torch.utils.data.Dataset[Any]):
        def __len__(self) -> int:
            return TIMED_IMAGES

        def __getitem__(self, index: int) -> Any:
            corners = targets[index].truth["corners"].astype(np.float32)
            boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=(480, 640))
            image = decode_image(str(folder / "train" / f"{index}.jpg"))
            return transform(image, {"boxes": boxes, "labels": targets[index].labels + 1})

    loader = torch.utils.data.DataLoader(Images(), BATCH, shuffle=True, num_workers=workers, collate_fn=list)

    def epoch() -> None:
        for batch in loader:
            images = [image.to(device) for image, _ in batch]
            loss = sum(
                network(
                    images, [{key: own.to(device) for key, own in target.items()} for _, target in batch]
                ).values()
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        loss.item()

    return epoch


def _seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def _peak(folder: Path) -> tuple[float, float]:
    os.environ["RAYSEARCH_CACHE"] = str(folder / ".cache")
    process, sizes, done = psutil.Process(), [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.01):
            sizes[0] = max(sizes[0], process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    data, hardware = _data(folder), Hardware.here()
    trainer = Trainer(Configuration.model_validate({"model": SMALL, "train": RECIPE}), 0, data, hardware)
    trainer.run_epoch()
    trainer.model.network.score_thresh = (
        0.0  # So that every image has its 100 detections, whatever was learnt.
    )
    batches = data.test.batches(BATCH, hardware.device, workers=hardware.loaders)
    result = under_noise(trainer.model.eval(), batches, (), trainer.task)
    done.set()
    return sizes[0] / 1e6, len(result["matches"][""]) / 1e6
