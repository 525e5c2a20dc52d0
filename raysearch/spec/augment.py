"""The parameters of every augmentation. `raysearch.augment` holds what they do."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, PlainSerializer, PlainValidator, TypeAdapter, model_validator

from raysearch.spec.values import (
    FUNCTION,
    Count,
    NonNegative,
    Number,
    Positive,
    Probability,
    Settings,
    number_if_possible,
)

Tau = Annotated[Number, Field(ge=1)]


class Augmentation(Settings):
    """One step of a family's `augment` list, written `name: {parameters}`."""

    kind: ClassVar[str]

    @property
    def title(self) -> str:
        """What this step's table columns start with."""
        return self.kind

    @property
    def values(self) -> dict[str, Any]:
        return self.model_dump()


class PatchGaussian(Augmentation):
    kind = "patch_gaussian"
    width: Count
    """W, the side of the patch in pixels."""
    sigma: NonNegative
    """Each image draws its noise level from U(0, sigma)."""
    sample_width: bool = False
    """Draw W per image from 1…width."""


class Gaussian(Augmentation):
    kind = "gaussian"
    sigma: NonNegative
    """Each image draws its noise level from U(0, sigma)."""


class Cutout(Augmentation):
    kind = "cutout"
    width: Count
    """The side of the patch that is filled with the training set's channel means."""


class Bass(Augmentation):
    kind = "bass"
    tau: Tau = math.e
    """1 flattens the spectrum, e is the paper's method, and larger values change less."""
    gamma: Probability = 0.5
    """The share of images that are replaced by their balanced version."""


class RandomErasing(Augmentation):
    """Defaults from Zhong et al., Random Erasing Data Augmentation."""

    kind = "random_erasing"
    probability: Probability = 0.5
    min_area: Probability = 0.02
    max_area: Probability = 0.4
    min_aspect: Annotated[Positive, Field(le=1)] = 0.3
    width: Count | None = None
    """Erase a Cutout-shaped square of this side instead of a random rectangle."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min_area > self.max_area:
            raise ValueError("min_area should not exceed max_area")
        return self


class AutoAugment(Augmentation):
    kind = "autoaugment"
    policy: Literal["cifar10", "imagenet", "svhn"] = "cifar10"
    contrast: bool = True
    """False leaves out the contrast operations, which overlap the corruption benchmark."""


class AugMix(Augmentation):
    """Defaults from Hendrycks et al., AugMix."""

    kind = "augmix"
    severity: Annotated[Count, Field(le=10)] = 3
    chains: Annotated[Count, Field(le=16)] = 3
    depth: Annotated[Count, Field(le=16)] | None = None
    """Operations per chain; by default each chain draws 1 to 3."""
    alpha: Positive = 1.0
    jsd_weight: NonNegative = 12.0
    """The weight of the Jensen-Shannon loss over a clean and two mixed views. 0 trains on one mixed view."""


class Prime(Augmentation):
    """Defaults from Modas et al., PRIME."""

    kind = "prime"
    strength: Annotated[NonNegative, Field(le=100)] = 1.0
    """Scales the warps, the colour maps and the filters. 0.1 to 0.25 is mild."""
    chains: Annotated[Count, Field(le=16)] = 3
    depth: Annotated[Count, Field(le=16)] | None = None
    """Primitives per chain; by default each chain draws 1 to 3."""


class Custom(Augmentation):
    """The user's `module:function`, called as `function(images, generator=..., **parameters)`."""

    kind = "custom"
    function: str
    parameters: dict[str, bool | int | float | str] = Field(default_factory=dict)

    @property
    def title(self) -> str:
        return self.function.partition(":")[2]

    @property
    def values(self) -> dict[str, Any]:
        return self.parameters


def _read_step(value: Any) -> Augmentation:
    if isinstance(value, Augmentation):
        return value
    if isinstance(value, str):
        value = {value: None}
    if not isinstance(value, dict) or len(value) != 1:
        raise ValueError("should be one augmentation, such as `patch_gaussian: {width: 25, sigma: 1.0}`")
    ((name, parameters),) = value.items()
    parameters = {} if parameters is None else parameters
    if name == OneOf.kind:
        return OneOf.model_validate({"choices": parameters})
    if name in AUGMENTATIONS:
        return AUGMENTATIONS[name].model_validate(parameters)
    if FUNCTION.fullmatch(str(name)):
        given = TypeAdapter(dict[str, Any], config=ConfigDict(strict=True)).validate_python(parameters)
        return Custom(
            function=name, parameters={key: number_if_possible(item) for key, item in given.items()}
        )
    known = ", ".join([*AUGMENTATIONS, OneOf.kind])
    raise ValueError(f"`{name}` is not an augmentation; use {known} or module:function")


def _write_step(step: Augmentation) -> dict[str, Any]:
    if isinstance(step, OneOf):
        return {step.kind: [_write_step(choice) for choice in step.choices]}
    if isinstance(step, Custom):
        return {step.function: step.parameters}
    return {step.kind: step.model_dump(exclude_defaults=True)}


Step = Annotated[Augmentation, PlainValidator(_read_step), PlainSerializer(_write_step)]


class OneOf(Augmentation):
    kind = "one_of"
    choices: tuple[Step, ...] = Field(min_length=1)
    """Each batch gets one of these."""


AUGMENTATIONS: dict[str, type[Augmentation]] = {
    step.kind: step
    for step in (PatchGaussian, Gaussian, Cutout, Bass, RandomErasing, AutoAugment, AugMix, Prime)
}


def leaves(steps: tuple[Augmentation, ...]) -> Iterator[Augmentation]:
    """Every step in order, with each `one_of` opened."""
    for step in steps:
        yield from leaves(step.choices) if isinstance(step, OneOf) else [step]
