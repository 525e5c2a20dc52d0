"""The corruptions that a spec can name, for training, selection and the final stage."""

import itertools
from collections.abc import Iterable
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


STACK = "+"
"""`motion_blur+low_light` is the first and then the second, at the same severity."""
MAX_STACKED, MAX_NAMES = 4, 1000


def parts_of(names: Iterable[str]) -> list[str]:
    """The single corruptions in these names, each once."""
    return list(dict.fromkeys(part for name in names for part in name.split(STACK)))


def own_functions(names: Iterable[str]) -> list[str]:
    """The user's `module:function`s among them."""
    return [part for part in parts_of(names) if part not in BUILT_IN_CORRUPTIONS]


def as_sets(names: Iterable[str]) -> list[str]:
    """For a label: each whole set under its own name."""
    left, sets = list(names), []
    for title, members in SETS.items():
        if set(members) <= set(left):
            sets.append(title)
            left = [name for name in left if name not in members]
    return sets + left


def _read_names(value: Any) -> tuple[str, ...]:
    """Open the sets, and give the names one order whatever order they were written in."""
    names: set[str] = set()
    for given in map(str, as_list(value)):
        parts = [SETS.get(part.strip(), [part.strip()]) for part in given.split(STACK)]
        if len(parts) > MAX_STACKED:
            raise ValueError(f"`{given}` stacks more than {MAX_STACKED} corruptions")
        names.update(map(STACK.join, itertools.product(*parts)))
        if len(names) > MAX_NAMES:
            raise ValueError(f"should come to at most {MAX_NAMES:,} corruptions")
    others = sorted(names.difference(BUILT_IN_CORRUPTIONS))
    if unknown := [name for name in own_functions(others) if not FUNCTION.fullmatch(name)]:
        known = ", ".join([*SETS, *BUILT_IN_CORRUPTIONS])
        raise ValueError(f"`{unknown[0]}` is not a corruption; use {known} or module:function")
    return (*(name for name in BUILT_IN_CORRUPTIONS if name in names), *others)


def _ordered_severities(severities: tuple[int, ...]) -> tuple[int, ...]:
    if not severities or not set(severities) <= set(SEVERITIES):
        raise ValueError("should be one or more of 1, 2, 3, 4 and 5")
    return tuple(sorted(set(severities)))


CorruptionNames = Annotated[tuple[str, ...], Field(min_length=1), BeforeValidator(_read_names)]
Severities = Annotated[tuple[Whole, ...], BeforeValidator(as_list), AfterValidator(_ordered_severities)]
