"""AutoAttack behind its screen, against pyautoattack alone, on one core.

Both attack `small` at 8/255 on scikit-learn's digits. The ordinary model is trained on faint, enlarged
digits, so that none survives, as on photographs. The robust one is trained with PGD-AT on bolder ones.
"""

import statistics
import time

import torch
import torch.nn.functional as F
from pyautoattack import AutoAttack
from sklearn.datasets import load_digits
from torch import Tensor, nn

from raysearch.attacks import autoattack
from raysearch.models import build_model
from raysearch.spec.recipe import Adversarial, Model, Train
from raysearch.tasks.classification.losses import batch_loss

EPS = 8 / 255
TRAINING_IMAGES = 1500


def digits(contrast: float) -> tuple[Tensor, Tensor]:
    data = load_digits()
    images = F.interpolate(torch.tensor(data.images).float()[:, None] / 16, size=28, mode="bilinear")
    return 0.5 + contrast * (images - 0.5), torch.tensor(data.target)


def trained(images: Tensor, labels: Tensor, train: Train) -> nn.Module:
    generator = torch.manual_seed(0)
    statistics = {"mean": [float(images.mean())], "std": [float(images.std())]}
    model = build_model(Model(name="small"), shape=(1, 28, 28), classes=10, **statistics)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.03, momentum=0.9)
    for rows in torch.randint(TRAINING_IMAGES, (100, 32)):
        optimizer.zero_grad()
        batch_loss(model, [images[rows]], labels[rows], train, jsd_weight=0, generator=generator).backward()
        optimizer.step()
    return model.eval()


def compare(name: str, train: Train, contrast: float, count: int, rounds: int) -> dict[str, float]:
    images, labels = digits(contrast)
    model = trained(images, labels, train)
    images, labels = images[TRAINING_IMAGES:][:count], labels[TRAINING_IMAGES:][:count]

    times = []
    for _ in range(rounds):
        start = time.process_time()
        ours = autoattack(model, images, labels, "Linf", EPS, seed=0)
        middle = time.process_time()
        library = AutoAttack(model, norm="Linf", eps=EPS, seed=0)
        _, predictions = library.run_standard_evaluation(images, labels)
        times.append((middle - start, time.process_time() - middle))
    our_seconds, their_seconds = map(statistics.median, zip(*times, strict=True))
    return {
        f"{name}: images correct before the attack, of {count}": count - ours.broken_by.count("clean"),
        f"{name}: survivors, raysearch": int(ours.robust.sum()),
        f"{name}: survivors, pyautoattack": int((predictions == labels).sum()),
        f"{name}: raysearch (CPU s)": our_seconds,
        f"{name}: pyautoattack (CPU s)": their_seconds,
        f"{name}: speed-up (×)": their_seconds / our_seconds,
        f"{name}: speed-up in the first round, when torch sets up its kernels (×)": times[0][1] / times[0][0],
    }


def measure() -> dict[str, float]:
    torch.set_num_threads(1)
    robust = Train(adversarial=Adversarial(eps=EPS, steps=2, step_size=0.75 * EPS))
    ordinary = compare("ordinary model", Train(), contrast=0.15, count=100, rounds=5)
    return ordinary | compare("robust model", robust, contrast=0.4, count=8, rounds=1)
