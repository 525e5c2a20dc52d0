"""Made-up models with known scores. `python -m tests.selection.simulations 1000` prints coverage."""

import sys
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from raysearch.selection.bootstrap import draw, interval
from raysearch.selection.estimates import mce_of_hits
from raysearch.selection.outcomes import Hits
from raysearch.spec.corruptions import BENCHMARK


@dataclass(frozen=True)
class Case:
    """Two models on the same images. Seed noise is in units of the spread of the images' difficulty."""

    first: float
    second: float
    images: int = 0
    seeds: int = 1
    own_noise: float = 0.0
    shared_noise: float = 0.0
    """What the two models of one seed have in common, as when they continue one checkpoint."""
    class_sizes: tuple[int, ...] = ()

    @property
    def classes(self):
        return np.repeat(np.arange(len(self.class_sizes)), self.class_sizes) if self.class_sizes else None

    def models(self, random, accuracies, cells=1):
        """For each row of `accuracies`, which is models × measures, its `Hits` on each measure."""
        images = self.images or sum(self.class_sizes)
        difficulty = 0.9 * random.standard_normal(images)
        shared = self.shared_noise * random.standard_normal((self.seeds, 1, 1))
        scale = np.sqrt(1 + self.own_noise**2 + self.shared_noise**2)  # Keeps the expected accuracy exact.
        for row in accuracies:
            luck = shared + self.own_noise * random.standard_normal((self.seeds, 1, 1))
            chance = np.sqrt(0.19) * random.standard_normal((len(row), self.seeds, cells, images), np.float32)
            right = difficulty + chance < scale * ndtri(row)[:, None, None, None] + luck
            yield [Hits(own.sum(1, dtype=np.int16), cells) for own in right]


ACCURACIES = {
    "300 images": Case(0.8, 0.81, 300),
    "rare errors, 300 images": Case(0.99, 0.993, 300),
    "0.3% against 1.5%, 100 images": Case(0.003, 0.015, 100),
    "0.3% against 6%, 100 images": Case(0.003, 0.06, 100),
    "16 images": Case(0.1, 0.2, 16),
    "30 images": Case(0.9, 0.93, 30),
    "100 classes of 1": Case(0.7, 0.71, class_sizes=(1,) * 100),
    "100 classes of 1.5": Case(0.7, 0.71, class_sizes=(1, 2) * 50),
    "100 classes of 2": Case(0.7, 0.71, class_sizes=(2,) * 100),
    "10 classes of 2": Case(0.7, 0.8, class_sizes=(2,) * 10),
    "classes of 300 and 2": Case(0.7, 0.8, class_sizes=(300, 2)),
    "classes of 50, 50, 50 and 1": Case(0.7, 0.8, class_sizes=(50, 50, 50, 1)),
    "2 seeds": Case(0.8, 0.81, 300, 2, 0.1),
    "3 seeds": Case(0.8, 0.81, 300, 3, 0.1),
    "5 seeds": Case(0.8, 0.81, 300, 5, 0.1),
    "2 seeds, 1,000 images": Case(0.8, 0.81, 1000, 2, 0.1),
    "3 seeds, 1,000 images": Case(0.8, 0.81, 1000, 3, 0.1),
    "3 seeds, noise of a point": Case(0.8, 0.81, 1000, 3, 0.04),
    "3 seeds, rare errors": Case(0.99, 0.997, 300, 3, 0.1),
    "2 seeds, shared start": Case(0.8, 0.81, 1000, 2, 0.03, 0.15),
    "3 seeds, shared start": Case(0.8, 0.81, 1000, 3, 0.03, 0.15),
    "3 seeds, half shared": Case(0.8, 0.81, 1000, 3, 0.1, 0.1),
}
MCES = {
    "1 seed": Case(0.6, 0.7, 200),
    "2 seeds": Case(0.8, 0.82, 200, 2, 0.1),
    "3 seeds": Case(0.8, 0.82, 200, 3, 0.05),
    "3 seeds, far apart": Case(0.85, 0.85, 200, 3, 0.2),
    "3 seeds, shared start": Case(0.8, 0.85, 200, 3, 0.03, 0.2),
    "few errors": Case(0.93, 0.95, 200),
    "rare errors": Case(0.96, 0.98, 200),
    "a far better model": Case(0.8, 0.995, 200),
}
"""The accuracies are means: the corruptions' errors run from half to one and a half times the mean."""


def accuracy_coverage(case, repeats):
    """How often the first model's interval, and the difference's, hold the truth; and the latter's width."""
    random, hits = np.random.default_rng(0), []
    for _ in range(repeats):  # Each pair of columns is one simulation, with images and seeds of its own.
        hits += [own for (own,) in case.models(random, np.array([[case.first], [case.second]]))]
    draws = draw({"": dict(enumerate(hits))}, len(hits), case.classes)[""]
    own = draws.interval()[:, ::2]
    change = interval(draws.values[:, 1::2] - draws.values[:, ::2])
    return _share(own, case.first), _share(change, case.second - case.first), np.median(change[1] - change[0])


def mce_coverage(case, repeats):
    """How often an interval is given, and how often one that is given holds the truth."""
    random, ends = np.random.default_rng(0), []
    errors = np.outer([1 - case.first, 1 - case.second], np.linspace(0.5, 1.5, len(BENCHMARK)))
    for _ in range(repeats):
        measures = zip(*case.models(random, 1 - errors, cells=5), strict=True)
        hits = {name: dict(enumerate(pair)) for name, pair in zip(BENCHMARK, measures, strict=True)}
        own = mce_of_hits(hits, 2, normalizer=0)[1].score
        ends += [] if np.isnan(own.low) else [(own.low, own.high)]
    return len(ends) / repeats, _share(np.transpose(ends), (errors[1] / errors[0]).mean()) if ends else np.nan


def _share(ends, truth):
    return float(np.mean((ends[0] - 1e-12 <= truth) & (truth <= ends[1] + 1e-12)))


if __name__ == "__main__":
    for name, case in ACCURACIES.items():
        own, change, width = accuracy_coverage(case, int(sys.argv[1]))
        print(f"{name:32} accuracy {own:.1%}, difference {change:.1%}, {100 * width:.1f} points wide")
    for name, case in MCES.items():
        given, covered = mce_coverage(case, int(sys.argv[1]))
        print(f"mCE, {name:27} {covered:.1%} of the {given:.0%} that were given", flush=True)
