"""Models of several sizes are damaged alike, and each gets its clean images as it would alone."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import raysearch
from raysearch.spec.revisions import CORRECTIONS, GIVEN_MODELS
from tests.project import audit, put

NOISY = "final.corruptions={names: [gaussian_noise], severities: [5]}"


@pytest.fixture(autouse=True)
def photographs(tmp_path, monkeypatch):
    """The classes differ slightly in brightness, and only the second has stripes of one pixel."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    for number in range(100):
        label = number % 2
        stripes = label * np.tile([-20, 20], 16)[:, None]
        pixels = random.normal(126.5 + 2 * label + stripes, 4, (32, 32, 3))
        put(f"photos/{'ab'[label]}/{number}.png", pixels.round().astype(np.uint8))


class Brightness(nn.Module):
    def forward(self, images):
        level = 255 * images.mean((1, 2, 3)) - 127.5
        return torch.stack([-level, level], dim=1)


class Stripes(nn.Module):
    def forward(self, images):
        contrast = 255 * (images[..., 1::2] - images[..., ::2]).mean((1, 2, 3)) - 20
        return torch.stack([-contrast, contrast], dim=1)


def saved(module, side, name):
    batch = ({0: torch.export.Dim.DYNAMIC},)
    torch.export.save(
        torch.export.export(module, (torch.rand(2, 3, side, side),), dynamic_shapes=batch), name
    )
    return name


@pytest.mark.slow
def test_the_same_model_at_two_sizes_meets_the_same_damage():
    models = [saved(Brightness(), 8, "small.pt2"), saved(Brightness(), 32, "large.pt2")]

    figures = audit(models, "photos", "selection.sigmas=0.2", NOISY).summary.set_index("family")
    alone = audit(models[0], "photos", "selection.sigmas=0.2").summary

    for column in ("test_gaussian_accuracy", "corruption_accuracy_subset"):
        assert figures.loc["small", column] == pytest.approx(figures.loc["large", column], abs=0.02)
    assert alone["test_gaussian_accuracy"].item() < figures.loc["small", "test_gaussian_accuracy"] - 0.1


@pytest.mark.slow
def test_a_smaller_first_model_does_not_blur_the_images_of_the_next():
    results = audit([saved(Brightness(), 8, "small.pt2"), saved(Stripes(), 32, "large.pt2")])
    assert results.summary.set_index("family")["test_accuracy"].to_dict() == {"small": 1, "large": 1}


@pytest.mark.slow
def test_probabilities_get_the_calibration_of_their_logits():
    models = [
        saved(Brightness(), 32, "a.pt2"),
        saved(nn.Sequential(Brightness(), nn.Softmax(1)), 32, "b.pt2"),
    ]
    logits, probabilities = audit(models).summary["ece"]
    assert probabilities == pytest.approx(logits, abs=1e-4)


@pytest.mark.slow
def test_an_audit_from_before_the_correction_says_why_it_is_scored_again(monkeypatch, caplog):
    """It was read at the photographs' size, as `data.image_size` has it here."""
    model = saved(Brightness(), 8, "small.pt2")
    with monkeypatch.context() as earlier:
        earlier.delitem(CORRECTIONS, GIVEN_MODELS)
        audit(model, "photos", "data.image_size=32", out="audit")
    assert "corrected" not in caplog.text

    audit(model, out="audit")

    assert CORRECTIONS[GIVEN_MODELS][0] in caplog.text
    assert raysearch.load("audit").unfinished == [] and Path("audit/report.md").exists()


@pytest.mark.slow
def test_a_larger_model_joins_an_audit_but_other_images_do_not_replace_it():
    models = [saved(Brightness(), 8, "small.pt2"), saved(Brightness(), 32, "large.pt2")]
    audit(models[0], out="audit")
    assert len(audit(models, out="audit").summary) == 2

    put("photos/a/0.png", np.zeros((32, 32, 3), np.uint8))
    with pytest.raises(raysearch.InputError, match="an audit of other images"):
        audit(models[0], out="audit")
