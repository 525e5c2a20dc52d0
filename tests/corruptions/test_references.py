"""The generator against what the benchmark authors' own programs produce."""

import csv
import io
from functools import lru_cache

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

from raysearch.corruptions import corrupt
from raysearch.spec.final import CORRUPTIONS, SEVERITIES

WITHOUT_RANDOMNESS = [
    *("defocus_blur", "zoom_blur", "gaussian_blur", "brightness"),
    *("contrast", "saturate", "pixelate", "jpeg_compression"),
]


def as_levels(pixels):
    return torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous().float()


@pytest.fixture(scope="module")
def cifar(reference_data):
    with pq.ParquetFile(reference_data("data/cifar10/test-00000-of-00001.parquet")) as file:
        rows = next(file.iter_batches(1000, columns=["img"]))["img"].to_pylist()
    return as_levels(np.stack([Image.open(io.BytesIO(row["bytes"])) for row in rows]))


@pytest.fixture(scope="module")
def enlarged(cifar):
    """Gives the first images enlarged to a size, in [0, 1] and in grey levels. Tests must not change them."""

    @lru_cache(maxsize=1)
    def enlarge(count, size):
        levels = cifar[:count].repeat_interleave(size // 32, 2).repeat_interleave(size // 32, 3)
        return levels / 255, levels

    return enlarge


@pytest.fixture(scope="module")
def statistics(reference_data):
    with reference_data("reference/corruptions-statistics.csv").open() as file:
        return {
            (row["corruption"], int(row["size"]), int(row["severity"])): row for row in csv.DictReader(file)
        }


@pytest.mark.parametrize("name", WITHOUT_RANDOMNESS)
def test_pixels_are_within_one_level(reference_data, name):
    reference = np.load(reference_data("reference/corruptions-exact.npz"))
    for severity, expected in zip(SEVERITIES, reference[name], strict=True):
        ours = corrupt(as_levels(reference["images"]) / 255, name, severity) * 255
        assert (ours - as_levels(expected)).round().abs().max() <= 1, severity


def tolerances(name, size):
    """The share by which rmse and detail may differ, and the levels by which shift may."""
    if size == 224:
        return 0.25, 20 if name in ("frost", "fog") else 8
    if name in ("frost", "spatter"):
        return 0.25, 8
    return 0.10, 4 if name == "fog" else 2.5


def cells():
    """All but the middle severity at 32 px are slow tests."""
    for size in (32, 64, 224):
        for severity in SEVERITIES:
            yield pytest.param(size, severity, marks=() if (size, severity) == (32, 3) else pytest.mark.slow)


@pytest.mark.parametrize("name", CORRUPTIONS)
@pytest.mark.parametrize(("size", "severity"), list(cells()))
def test_statistics_match(enlarged, statistics, name, size, severity):
    expected = statistics[name, size, severity]
    images, clean = enlarged(int(expected["images"]), size)
    ours = corrupt(images, name, severity, torch.Generator().manual_seed(severity)).mul_(255)
    detail = sum(ours.diff(dim=axis).abs_().mean().item() for axis in (2, 3)) / 2
    change = ours.sub_(clean)

    share, levels = tolerances(name, size)
    assert change.mean().item() == pytest.approx(float(expected["shift"]), abs=levels)
    assert change.square_().mean().sqrt().item() == pytest.approx(float(expected["rmse"]), rel=share)
    if (name, size) != ("elastic_transform", 224):
        assert detail == pytest.approx(float(expected["detail"]), rel=share)
