import math

import numpy as np
import pytest
import torch
from scipy.stats import gaussian_kde
from torch import nn
from torch.nn import functional

from raysearch.analysis import analyze, forward_passes
from raysearch.analysis.sensitivity import density
from raysearch.analysis.spectrum import filter_radii, split
from raysearch.analysis.weights import direction
from raysearch.spec.final import Analyses

ZEROS = torch.zeros(4, dtype=torch.long)


def wave(y, x, height, width):
    return torch.cos(
        2 * math.pi * (y * torch.arange(height)[:, None] / height + x * torch.arange(width) / width)
    )


def detector(pattern, threshold=1.0):
    """A linear model: class 1 or 2 if an image holds `pattern` with either sign, else class 0."""
    layer = nn.Linear(pattern.numel(), 3)
    unit = pattern.flatten() / pattern.norm()
    layer.load_state_dict(
        {"weight": torch.stack([0 * unit, unit, -unit]), "bias": torch.tensor([threshold, 0, 0])}
    )
    return nn.Sequential(nn.Flatten(), layer)


def power_law(alpha, height, width):
    radius = np.hypot(np.fft.fftfreq(height, 1 / height)[:, None], np.fft.fftfreq(width, 1 / width)).clip(1)
    white = np.fft.fft2(np.random.default_rng(0).normal(size=(32, 3, height, width)))
    images = np.fft.ifft2(white * radius ** (-alpha / 2)).real
    return torch.tensor(0.5 + 0.5 * images / np.abs(images).max(), dtype=torch.float32)


@pytest.mark.parametrize(("y", "x"), [(2, -3), (0, 5), (4, 0)])
def test_a_model_of_one_grating_lights_up_exactly_that_frequency(y, x, table):
    cells = table("heat_map", detector(wave(y, x, 12, 15)), torch.full((4, 1, 12, 15), 0.5), ZEROS)
    lit = cells[cells.error > 0]
    assert set(zip(lit.frequency_y, lit.frequency_x, lit.error, strict=True)) == {(y, x, 1), (-y, -x, 1)}
    assert len(cells) == 13 * 15


def test_the_first_layers_response_is_its_transfer_function(table):
    layer = nn.Conv2d(1, 1, (1, 3), padding=(0, 1), padding_mode="circular", bias=False)
    layer.load_state_dict({"weight": torch.tensor([[[[1.0, 2.0, 1.0]]]])})
    model = nn.Sequential(layer, nn.Hardtanh(0, 0.1, inplace=True), layer, nn.Flatten())
    cells = table("heat_map", model, torch.full((4, 1, 8, 8), 0.5), ZEROS, norm=0.5)
    expected = 0.5 * (2 + 2 * np.cos(2 * np.pi * cells.frequency_x / 8))
    np.testing.assert_allclose(cells.first_layer_change, expected, atol=1e-4)
    np.testing.assert_allclose(cells.first_layer_relative_change, expected / 16, atol=1e-4)


def test_opposite_frequencies_cost_one_pass():
    assert forward_passes("heat_map", (3, 32, 32), Analyses()) == 1 + (32 * 32 - 4) / 2 + 4


@pytest.mark.parametrize("alpha", [1.0, 2.0, 3.0])
@pytest.mark.parametrize("size", [(32, 32), (45, 64)])
def test_a_power_law_gives_its_exponent_back(alpha, size):
    tables = analyze("spectrum", None, power_law(alpha, *size), ZEROS, Analyses()).tables
    fit, rings = tables["spectrum_fit"], tables["spectrum"]
    assert fit["images"] == ["original", "balanced"]
    assert fit["alpha"][0] == pytest.approx(alpha, rel=0.05)
    assert fit["alpha"][1] < fit["alpha"][0] and fit["entropy"][1] > fit["entropy"][0]
    head = np.cumsum([0, *rings["share"]])
    assert head[fit["pareto_radius"][0] - 1] < 0.8 <= head[fit["pareto_radius"][0]]


def test_white_noise_has_the_largest_entropy():
    fit = analyze("spectrum", None, power_law(0, 32, 32), ZEROS, Analyses()).tables["spectrum_fit"]
    assert fit["entropy"][0] == pytest.approx(math.log(21), abs=0.01)


def test_flat_images_have_no_spectrum():
    assert "flat" in analyze("spectrum", None, torch.full((2, 3, 15, 15), 0.7), ZEROS, Analyses()).note


def test_the_parts_hold_their_own_rings_and_add_up():
    slow, fast = 0.5 + 0.2 * wave(2, 3, 15, 20), 0.2 * wave(0, 4, 15, 20)
    low, high = split((slow + fast)[None, None], 3)
    torch.testing.assert_close((low[0, 0], high[0, 0], (low + high)[0, 0]), (slow, fast, slow + fast))


def test_accuracy_changes_at_the_ring_that_the_model_uses(table):
    pattern = wave(3, 4, 16, 16)
    rows = table("band_accuracy", detector(pattern), (0.5 + 0.3 * pattern).expand(4, 1, -1, -1), ZEROS + 1)
    assert (rows.accuracy == ((rows.radius >= 5) == (rows.band == "low"))).all()


def test_large_images_get_a_few_radii_up_to_the_last_ring():
    radii = filter_radii(224, 224)
    assert radii == sorted(set(radii)) and (len(radii), radii[0], radii[-1]) == (24, 0, 158)


def test_filters_are_the_strongest_of_the_convolution_that_runs_first(table, images, labels):
    class Reordered(nn.Module):
        def __init__(self):
            super().__init__()
            self.second, self.first = nn.Conv2d(70, 3, 1), nn.Conv2d(3, 70, (2, 3))

        def forward(self, images):
            return self.second(self.first(images)).mean((2, 3))

    model = Reordered()
    rows = table("filters", model, images, labels)
    weights = model.first.weight.detach().numpy()
    assert (weights[rows["filter"], rows.channel, rows.row, rows.column] == rows.weight).all()
    assert set(rows["filter"]) == set(np.square(weights).sum((1, 2, 3)).argsort()[-64:])


def peak(rows, rank):
    return rows.radius[rows[rows["rank"] == rank].density.idxmax()]


def test_the_strongest_gradient_is_at_the_models_frequency(table):
    rows = table("gradient_spectrum", detector(wave(3, 4, 16, 16)), torch.rand(4, 1, 16, 16), ZEROS + 1)
    assert peak(rows, 0) == pytest.approx(5, abs=0.1) and rows.patch.isna().all()


def test_ranks_follow_a_falling_spectrum_outwards(table):
    radius = torch.hypot(*torch.meshgrid(*[torch.fft.fftfreq(16, 1 / 16)] * 2, indexing="ij"))
    model = detector(torch.fft.ifft2(1 / (1 + radius)).real)
    rows = table("gradient_spectrum", model, torch.rand(4, 1, 16, 16), ZEROS + 1)
    expected = radius.quantile(torch.linspace(0, 1, 6), interpolation="nearest").tolist()
    assert [peak(rows, rank) for rank in rows["rank"].unique()] == pytest.approx(expected, abs=0.1)


def test_a_vision_transformers_gradient_is_taken_per_patch(table):
    from torchvision.models import VisionTransformer

    model = VisionTransformer(16, 8, num_layers=1, num_heads=1, hidden_dim=8, mlp_dim=8, num_classes=3).eval()
    nn.init.normal_(model.heads.head.weight)
    model.conv_proj.weight.data = torch.randn(8, 1, 1, 1) * wave(0, 2, 8, 8).expand(8, 3, 8, 8)
    rows = table("gradient_spectrum", model, torch.rand(4, 3, 16, 16), ZEROS)
    assert set(rows.patch) == {8} and peak(rows, 0) == pytest.approx(2, abs=0.1)


def test_a_model_without_a_gradient_gets_a_note(net, images, labels):
    net.register_forward_pre_hook(lambda _, inputs: inputs[0].detach())
    for trainable in (True, False):
        finding = analyze("gradient_spectrum", net.requires_grad_(trainable), images, labels, Analyses())
        assert not finding.tables and "no gradient for 12 of 12" in finding.note


def test_the_density_is_scipys_with_silvermans_bandwidth():
    samples, points = (
        10 * torch.rand(50, dtype=torch.float64),
        torch.linspace(0, 10, 101, dtype=torch.float64),
    )
    np.testing.assert_allclose(
        density(samples, points), gaussian_kde(samples.numpy(), "silverman")(points.numpy())
    )


def test_the_middle_of_a_landscape_is_the_models_own_loss(table, net, images, labels):
    rows = table("landscape", net, images, labels, grid=5).set_index(["band", "y", "x"])
    assert rows.loss["whole", 0, 0] == pytest.approx(functional.cross_entropy(net(images), labels).item())
    low, _ = split(images, int(rows.radius["low", 0, 0]))
    assert rows.loss["low", 0, 0] == pytest.approx(
        functional.cross_entropy(net(low.clamp(0, 1)), labels).item()
    )
    assert len(rows) == 75 and rows.loss["whole"].nunique() == 25


def test_directions_are_as_long_as_each_filter():
    weight = torch.randn(5, 3, 2, 2) * torch.arange(5).view(-1, 1, 1, 1)
    drawn = direction(weight, torch.Generator().manual_seed(1))
    torch.testing.assert_close(drawn.flatten(1).norm(dim=1), weight.flatten(1).norm(dim=1))
