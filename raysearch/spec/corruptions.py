"""The corruptions that a spec can name, for selection and for the final stage."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from raysearch.spec.values import FUNCTION, Whole, as_list

CORRUPTION_GROUPS = {
    "noise": ("gaussian_noise", "shot_noise", "impulse_noise"),
    "blur": ("defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    "weather": ("snow", "frost", "fog", "brightness"),
    "digital": ("contrast", "elastic_transform", "pixelate", "jpeg_compression"),
}
BENCHMARK = tuple(name for group in CORRUPTION_GROUPS.values() for name in group)
EXTRA = ("speckle_noise", "gaussian_blur", "spatter", "saturate")
"""The four that the benchmark's authors set aside for choosing models."""
CORRUPTIONS = (*BENCHMARK, *EXTRA)
"""Common Corruptions."""
BUILT_IN_CORRUPTIONS = (*CORRUPTIONS, "low_light")
SEVERITIES = (1, 2, 3, 4, 5)
SETS = {"all": CORRUPTIONS, "benchmark": BENCHMARK, "extra": EXTRA, **CORRUPTION_GROUPS}


def _read_names(value: Any) -> tuple[str, ...]:
    """Open the sets, and give the names one order whatever order they were written in."""
    names = {name for given in map(str, as_list(value)) for name in SETS.get(given, [given])}
    own = sorted(names.difference(BUILT_IN_CORRUPTIONS))
    if unknown := [name for name in own if not FUNCTION.fullmatch(name)]:
        known = ", ".join([*SETS, *BUILT_IN_CORRUPTIONS])
        raise ValueError(f"`{unknown[0]}` is not a corruption; use {known} or module:function")
    return (*(name for name in BUILT_IN_CORRUPTIONS if name in names), *own)


def _ordered_severities(severities: tuple[int, ...]) -> tuple[int, ...]:
    if not severities or not set(severities) <= set(SEVERITIES):
        raise ValueError("should be one or more of 1, 2, 3, 4 and 5")
    return tuple(sorted(set(severities)))


CorruptionNames = Annotated[tuple[str, ...], Field(min_length=1), BeforeValidator(_read_names)]
Severities = Annotated[tuple[Whole, ...], BeforeValidator(as_list), AfterValidator(_ordered_severities)]
