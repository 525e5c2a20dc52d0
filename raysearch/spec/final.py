"""What the final stage measures."""

import math
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, field_validator, model_validator

from raysearch.spec.augment import Tau
from raysearch.spec.corruptions import BENCHMARK as BENCHMARK
from raysearch.spec.corruptions import CORRUPTION_GROUPS as CORRUPTION_GROUPS
from raysearch.spec.corruptions import CORRUPTIONS as CORRUPTIONS
from raysearch.spec.corruptions import SEVERITIES as SEVERITIES
from raysearch.spec.corruptions import CorruptionNames, Severities
from raysearch.spec.recipe import within_pixel_range
from raysearch.spec.values import Count, Positive, Settings, as_list

AnalysisName = Literal["heat_map", "band_accuracy", "filters", "spectrum", "gradient_spectrum", "landscape"]
ANALYSES: tuple[AnalysisName, ...] = get_args(AnalysisName)


class Corruptions(Settings):
    """The corruptions of the final stage."""

    source: str = Field(default="auto", min_length=1)
    """`auto` (official files if present, else generated), `official`, `generated`, or a folder."""
    images: Count | None = None
    """How many test images each cell has: the first, unless they are `spread`."""
    spread: bool = False
    """Give each cell other images, the same for every model. Such corruptions are always generated."""
    names: CorruptionNames = BENCHMARK
    """Corruptions, sets of them such as `blur` or `all`, and the user's own `module:function`s."""
    severities: Severities = SEVERITIES
    normalize_by: str | None = None
    """The model whose errors CE divides by: by default the original if there is one, or else the baseline."""

    @model_validator(mode="after")
    def _can_spread(self) -> Self:
        if self.spread and self.source not in ("auto", "generated"):
            raise ValueError("only generated corruptions can be spread; set `spread: false`")
        return self


class Attack(Settings):
    """One adversarial attack of the final stage."""

    name: Literal["autoattack", "pgd", "cw"] = "autoattack"
    norm: Literal["Linf", "L2"] = "Linf"
    eps: Annotated[tuple[Positive, ...], BeforeValidator(as_list), Field(min_length=1)] = (8 / 255,)
    """One budget or several, on the scale of pixels in [0, 1]."""
    images: Count = 1000
    """Attack the first N test images."""
    steps: Count = 20
    """Steps of eps / 4, for pgd and cw."""
    screen: bool = True
    """Run a cheap PGD before AutoAttack. False is the library's exact procedure."""
    shard: Count = 100
    """Images per task. Attacks draw their randomness per shard, so this is part of the result."""

    @model_validator(mode="after")
    def _budgets_fit_norm(self) -> Self:
        if self.norm == "Linf":
            within_pixel_range(max(self.eps))
        elif "eps" not in self.model_fields_set:
            raise ValueError("an L2 attack needs `eps`, such as 0.5")
        return self


class Analyses(Settings):
    """A list of names, or `all`, stands for these settings at their defaults."""

    names: tuple[AnalysisName, ...] = ANALYSES
    images: Count = 256
    """Analyse the first N test images."""
    norm: Positive | None = None
    """The L2 norm of the heat map's gratings: by default 4 up to 64 px, and 15.7 above."""
    max_frequency: Count = 16
    """The heat map covers frequencies up to this many cycles per image on each axis."""
    tau: Tau = math.e
    """BaSS's τ for the data's spectrum."""
    grid: Annotated[Count, Field(ge=3, le=101)] = 11
    """Points along each side of a loss landscape. Odd, so that the model itself is the middle one."""

    @model_validator(mode="before")
    @classmethod
    def _from_names(cls, value: Any) -> Any:
        if value is True or value == "all":
            return {}
        return {"names": as_list(value)} if isinstance(value, list | str) else value

    @field_validator("grid")
    @classmethod
    def _odd(cls, grid: int) -> int:
        if grid % 2 == 0:
            raise ValueError("should be odd")
        return grid


class Final(Settings):
    """What is measured of the picks, the baseline and the references."""

    corruptions: Corruptions | None = Corruptions()
    attacks: tuple[Attack, ...] = (Attack(),)
    balanced_images: bool = False
    """Also score BaSS-balanced (τ = e) test images, clean and corrupted."""
    analyses: Analyses | None = None
