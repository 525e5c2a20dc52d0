"""The parameters of every augmentation. `raysearch.augment` holds what they do."""

import math
import re
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from raysearch.spec.corruptions import EXTRA, SEVERITIES, CorruptionNames, Severities
from raysearch.spec.values import (
    FUNCTION,
    Count,
    NonNegative,
    Number,
    Positive,
    Probability,
    Settings,
    Width,
    number_if_possible,
    pixels,
    read_number,
)

Tau = Annotated[Number, Field(ge=1)]
Scale = Annotated[Number, Field(ge=0, le=100)]
TRANSFORM_NAME = re.compile(r"(torchvision|kornia|albumentations)\.\w+")


class Augmentation(Settings):
    """One step of a family's `augment` list, written `name: {parameters}`."""

    kind: ClassVar[str]
    mixes_labels: ClassVar[bool] = False

    @property
    def title(self) -> str:
        """What this step's table columns start with."""
        return self.kind

    @property
    def values(self) -> dict[str, Any]:
        return self.model_dump()

    def in_pixels(self, side: int) -> Self:
        """This step for images whose shorter side is `side`, with no width left as a share."""
        return self


class Patch(Augmentation):
    """A step whose `width` is in pixels, or a share of the shorter side such as `40%`."""

    def in_pixels(self, side: int) -> Self:
        width = self.values["width"]
        return self.model_copy(update={"width": pixels(width, side)}) if isinstance(width, str) else self


class PatchGaussian(Patch):
    kind = "patch_gaussian"
    width: Width
    """W, the side of the patch."""
    sigma: NonNegative
    """Each image draws its noise level from U(0, sigma)."""
    sample_width: bool = False
    """Draw W per image from 1…width."""


class Gaussian(Augmentation):
    kind = "gaussian"
    sigma: NonNegative
    """Each image draws its noise level from U(0, sigma)."""


class Cutout(Patch):
    kind = "cutout"
    width: Width
    """The side of the patch that is filled with the training set's channel means."""


class Bass(Augmentation):
    kind = "bass"
    tau: Tau = math.e
    """1 flattens the spectrum, e is the paper's method, and larger values change less."""
    gamma: Probability = 0.5
    """The share of images that are replaced by their balanced version."""


class RandomErasing(Patch):
    """Defaults from Zhong et al., Random Erasing Data Augmentation."""

    kind = "random_erasing"
    probability: Probability = 0.5
    min_area: Probability = 0.02
    max_area: Probability = 0.4
    min_aspect: Annotated[Positive, Field(le=1)] = 0.3
    width: Width | None = None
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
    strength: Scale = 1.0
    """Scales the warps, the colour maps and the filters. 0.1 to 0.25 is mild."""
    chains: Annotated[Count, Field(le=16)] = 3
    depth: Annotated[Count, Field(le=16)] | None = None
    """Primitives per chain; by default each chain draws 1 to 3."""


class Afa(Augmentation):
    """Defaults from Vaish et al., Auxiliary Fourier-basis Augmentation."""

    kind = "afa"
    strength: Scale = 1.0
    """Scales the waves. At 1 their root mean square averages 10/32."""
    probability: Probability = 0.5
    """The share of images that get a wave. The authors give half their loss to such images."""


class Recombination(Augmentation):
    strength: Probability = 1.0
    """1 is the authors' method, and 0 changes nothing."""
    probability: Probability = 0.6
    """The share of images that are paired with another."""
    mode: Literal["single", "pair", "both"] = "both"
    """Recombine with an altered copy of the image, with another image, or with one and then the other."""


class Apr(Recombination):
    """Defaults from Chen et al., Amplitude-Phase Recombination."""

    kind = "apr"


class HybridAugment(Recombination):
    """Defaults from Yucel et al., HybridAugment++."""

    kind = "hybrid_augment"


class TrivialAugment(Augmentation):
    kind = "trivial_augment"
    strength: Probability = 1.0
    """Weakens every operation. 1 is the authors' wide ranges."""


class RandAugment(Augmentation):
    """Defaults from torchvision."""

    kind = "rand_augment"
    strength: Probability = 1.0
    """Weakens every operation, even those that ignore `magnitude`."""
    depth: Annotated[Count, Field(le=16)] = 2
    """N, the operations per image."""
    magnitude: Annotated[int, Field(ge=0, le=30), BeforeValidator(read_number)] = 9
    """M, out of 30."""


class Mixup(Augmentation):
    kind = "mixup"
    mixes_labels = True
    strength: Probability = 1.0
    """Scales the other image's share."""
    alpha: Positive | None = None
    """That share is drawn from Beta(alpha, alpha): by default 1 up to 64 px, and 0.2 above."""
    probability: Probability = 1.0
    """The share of images that are mixed."""


class CutMix(Augmentation):
    kind = "cutmix"
    mixes_labels = True
    strength: Probability = 1.0
    """Scales the box's area."""
    alpha: Positive = 1.0
    """That area, as a share of the image, is drawn from Beta(alpha, alpha)."""
    probability: Probability | None = None
    """The share of images that get a box: by default 0.5 up to 64 px, and 1 above."""


class Corrupt(Augmentation):
    """Each image gets one of these corruptions, at one of these severities."""

    kind = "corrupt"
    names: CorruptionNames = EXTRA
    """The default leaves the benchmark's 15 unseen."""
    severities: Severities = SEVERITIES
    probability: Probability = 0.5
    """The share of images that are corrupted."""


class Transform(Augmentation):
    """Another library's transform. Every further key is one of its parameters."""

    model_config = ConfigDict(extra="allow")

    kind = "transform"
    name: str
    """Such as `torchvision.ColorJitter`."""
    probability: Probability = 1.0
    """The share of images that take the transform's result."""

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> Any:
        """Only the library knows which keys are valid, so here their values are just read."""
        if not isinstance(value, dict):
            return value
        return {key: _read_parameter(key, item) for key, item in value.items()}

    @field_validator("name")
    @classmethod
    def _names_a_library(cls, name: str) -> str:
        if not TRANSFORM_NAME.fullmatch(name):
            raise ValueError("should be torchvision.NAME, kornia.NAME or albumentations.NAME")
        return name

    @property
    def parameters(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


def _read_parameter(key: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(_read_parameter(key, item) for item in value)
    if isinstance(value, dict):
        raise ValueError(f"`{key}` should be a finite number, text, true, false, null or a list of those")
    return _read_single(key, value)


def _read_single(key: str, value: Any) -> Any:
    """A parameter of no declared type, as a table's column can hold it."""
    value = number_if_possible(value)
    if isinstance(value, list | dict):
        raise ValueError(f"`{key}` should be one number, text, true, false or null")
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"`{key}` should be a finite number; in YAML, put it in quotes to pass it as text")
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ValueError(
            f"`{key}` should fit 64 bits with a sign; in YAML, put it in quotes to pass it as text"
        )
    return str(value) if isinstance(value, str) else value


class Custom(Augmentation):
    """The user's `module:function`, called as `function(images, generator=..., **parameters)`."""

    kind = "custom"
    function: str
    parameters: dict[str, bool | int | float | str | None] = Field(default_factory=dict)

    @property
    def title(self) -> str:
        return self.function.partition(":")[2]

    @property
    def values(self) -> dict[str, Any]:
        return self.parameters


def _read_step(value: Any, info: ValidationInfo) -> Augmentation:
    if isinstance(value, Augmentation):
        return value
    if isinstance(value, str):
        value = {value: None}
    if not isinstance(value, dict) or len(value) != 1:
        raise ValueError("should be one augmentation, such as `patch_gaussian: {width: 25, sigma: 1.0}`")
    ((name, parameters),) = value.items()
    parameters = {} if parameters is None else parameters
    if name == OneOf.kind:
        return OneOf.model_validate({"choices": parameters}, context=info.context)
    if name in AUGMENTATIONS:
        return AUGMENTATIONS[name].model_validate(parameters, context=info.context)
    if FUNCTION.fullmatch(str(name)):
        given = TypeAdapter(dict[str, Any], config=ConfigDict(strict=True)).validate_python(parameters)
        return Custom(function=name, parameters={key: _read_single(key, item) for key, item in given.items()})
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

    def in_pixels(self, side: int) -> Self:
        return self.model_copy(update={"choices": tuple(choice.in_pixels(side) for choice in self.choices)})


AUGMENTATIONS: dict[str, type[Augmentation]] = {
    step.kind: step
    for step in (
        PatchGaussian,
        Gaussian,
        Cutout,
        Bass,
        RandomErasing,
        AutoAugment,
        AugMix,
        Prime,
        Afa,
        Apr,
        HybridAugment,
        TrivialAugment,
        RandAugment,
        Mixup,
        CutMix,
        Corrupt,
        Transform,
    )
}


def leaves(steps: tuple[Augmentation, ...]) -> Iterator[Augmentation]:
    """Every step in order, with each `one_of` opened."""
    for step in steps:
        yield from leaves(step.choices) if isinstance(step, OneOf) else [step]
