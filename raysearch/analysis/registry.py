"""Run an analysis by name, and estimate its cost."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from raysearch.analysis.base import Finding
from raysearch.analysis.sensitivity import frequencies, gradient_spectrum, heat_map
from raysearch.analysis.spectrum import band_accuracy, filter_radii, spectrum
from raysearch.analysis.weights import filters, landscape
from raysearch.errors import InputError
from raysearch.spec.final import ANALYSES, Analyses

MODEL_ANALYSES: dict[str, Callable[[nn.Module, Tensor, Tensor, Analyses], Finding]] = {
    "heat_map": heat_map,
    "band_accuracy": band_accuracy,
    "filters": filters,
    "gradient_spectrum": gradient_spectrum,
    "landscape": landscape,
}


def analyze(
    name: str, model: nn.Module | None, images: Tensor, labels: Tensor, settings: Analyses
) -> Finding:
    """Run one frequency analysis. The same call always gives the same result.

    Args:
        name: `heat_map`, `band_accuracy`, `filters`, `spectrum`, `gradient_spectrum` or `landscape`.
        model: A classifier in eval mode, which is left unchanged. `spectrum` analyses the data, and takes
            None.
        images: Float N×C×H×W in [0, 1], on the model's device. The first `settings.images` are used.
        labels: The N true classes, as integers.
        settings: The analyses' settings, as under `final.analyses` in a spec.

    Returns:
        A `Finding`. Its `tables` map a table's name to its columns, and its `note` says what was left out.

    Example:
        >>> import torch
        >>> from raysearch.analysis import analyze
        >>> from raysearch.spec.final import Analyses
        >>> model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 8 * 8, 10)).eval()
        >>> images, labels = torch.rand(4, 3, 8, 8), torch.arange(4)
        >>> finding = analyze("band_accuracy", model, images, labels, Analyses())
        >>> list(finding.tables["band_accuracy"])
        ['band', 'radius', 'correct', 'total', 'accuracy']
    """
    if name not in ANALYSES:
        raise InputError(f"`{name}` is not an analysis; use {', '.join(ANALYSES)}")
    if images.ndim != 4 or not len(images) or not images.is_floating_point():
        raise InputError(f"images are {images.dtype} {tuple(images.shape)}; they should be float N×C×H×W")
    images = images[: settings.images]
    if name == "spectrum":
        return spectrum(images, settings)
    if model is None:
        raise InputError(f"`{name}` needs a model; only `spectrum` is of the data")
    return MODEL_ANALYSES[name](model, images, labels[: settings.images].to(images.device).long(), settings)


def forward_passes(name: str, shape: Sequence[int], settings: Analyses) -> float:
    """An analysis's cost in forward passes per image, for images whose `shape` ends in H, W."""
    height, width = shape[-2:]
    passes = {
        "heat_map": 1 + len(set(frequencies(height, width, settings.max_frequency).values())),
        "band_accuracy": 2 * len(filter_radii(height, width)),
        "filters": 0,
        "spectrum": 0,
        "gradient_spectrum": 2,  # the way back to the input costs about as much as the way forward
        "landscape": 3 * settings.grid**2,
    }
    return float(passes[name])
