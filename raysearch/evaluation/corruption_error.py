"""Corruption error (CE) and its means, after Hendrycks and Dietterich."""

from collections.abc import Iterable, Mapping
from statistics import fmean

from raysearch.spec.corruptions import BENCHMARK, CORRUPTION_GROUPS, CORRUPTIONS

# AlexNet's mean error over the five severities of ImageNet-C, as published with the benchmark.
_ALEXNET = (
    (0.886428, 0.894468, 0.922640),
    (0.819880, 0.826268, 0.785948, 0.798360),
    (0.866816, 0.826572, 0.819324, 0.564592),
    (0.853204, 0.646056, 0.717840, 0.606500),
    (0.845388, 0.787108, 0.717512, 0.658248),
)
ALEXNET = dict(zip(CORRUPTIONS, (error for group in _ALEXNET for error in group), strict=True))
WITHOUT_NOISE = tuple(name for name in BENCHMARK if name not in CORRUPTION_GROUPS["noise"])

ByCorruption = Mapping[str, float]


def corruption_errors(errors: ByCorruption, divisors: ByCorruption) -> dict[str, float]:
    """Each CE, from errors averaged over the severities. There is none where the divisor made no error."""
    return {name: error / divisors[name] for name, error in errors.items() if divisors.get(name)}


def mean_over(values: ByCorruption, names: Iterable[str]) -> float | None:
    """None unless every name has a value: a mean over fewer corruptions is another quantity."""
    try:
        return fmean(values[name] for name in names)
    except KeyError:
        return None


def mean_errors(ce: ByCorruption) -> dict[str, float | None]:
    """The `mce` columns of the summary: means of ratios."""
    groups = {f"mce_{group}": mean_over(ce, names) for group, names in CORRUPTION_GROUPS.items()}
    return {"mce": mean_over(ce, BENCHMARK), "mce_without_noise": mean_over(ce, WITHOUT_NOISE), **groups}
