"""What a model takes and what it gives. Each source of models fills this in, and all else reads it."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from raysearch.spec.recipe import Model

Fit = Literal["crop", "squash"]
CropOffset = Literal["nearest", "down"]
PerChannel = tuple[float, ...]
Scores = Literal["logits", "probabilities"]


@dataclass(frozen=True)
class ModelInput:
    """The pixels that a network was trained on. What is None, nothing has told."""

    size: tuple[int, int] | None = None
    """Height and width."""
    channels: int | None = None
    fit: Fit | None = None
    """`crop` keeps an image's proportions, and `squash` resizes each side by itself."""
    crop_fraction: float = 1.0
    """The share of the resized shorter side that the centre crop keeps."""
    crop_offset: CropOffset = "nearest"
    """How half an odd margin is rounded: to the nearest even number, as in torchvision, or down."""
    interpolation: str = "bilinear"
    """One of Pillow's filters."""
    bit_depth: int | None = None
    """How many bits its 16-bit images used."""
    bgr: bool | None = None
    """Whether blue comes first. The channels are reversed after `mean` and `std`."""
    layout: Literal["NCHW", "NHWC"] = "NCHW"
    value_range: tuple[float, float] | None = None
    """The values of black and of white. `mean` and `std` replace it."""
    mean: PerChannel | None = None
    """With `std`: the network takes (pixels − mean) / std, for red, green and blue from 0 to 1."""
    std: PerChannel | None = None

    @property
    def normalisation(self) -> tuple[PerChannel, PerChannel] | None:
        """The mean and deviation, which a range is only another way to give."""
        if self.mean and self.std:
            return self.mean, self.std
        if self.value_range is None:
            return None
        black, white = self.value_range
        return (-black / (white - black) + 0.0,), (1 / (white - black),)

    def colours(self) -> "ModelInput":
        """Without the size and the crop."""
        return ModelInput(channels=self.channels, bgr=self.bgr, mean=self.mean, std=self.std)

    def __str__(self) -> str:
        parts = [self._framing_in_words()]
        if self.channels == 1:
            parts.append("grey")
        else:
            parts.append("BGR" if self.bgr else "RGB")
        if self.layout != "NCHW":
            parts.append(self.layout)
        if self.mean and self.std:
            parts.append(f"mean {in_words(self.mean)}, std {in_words(self.std)}")
        else:
            black, white = self.value_range or (0, 1)
            parts.append(f"values {black:g} to {white:g}")
        return ", ".join(parts)

    def _framing_in_words(self) -> str:
        if self.size is None:
            return "the data's size"
        size = f"{self.size[0]}×{self.size[1]}"
        if self.fit is None:
            return size
        steps = ["squashed"] if self.fit == "squash" else []
        if self.crop_fraction < 1:
            steps.append(f"centre crop of {self.crop_fraction:.1%}")
        return ", ".join([size, *(steps or ["centre crop"]), self.interpolation])


@dataclass(frozen=True)
class ModelOutput:
    """What a network's scores mean."""

    scores: Scores | None = None
    """None until the model has been tried, unless its source tells."""
    classes: tuple[str, ...] = ()
    """In the order of the outputs. Empty if they have no names."""

    def __str__(self) -> str:
        scores = self.scores or "scores"
        return f"{scores} for {len(self.classes):,} named classes" if self.classes else scores


@dataclass(frozen=True)
class Interface:
    """A model's input and output, and where they were read."""

    input: ModelInput = ModelInput()
    output: ModelOutput = ModelOutput()
    origins: tuple[str, ...] = ()
    """Such as `its image processor`."""

    def with_settings(self, model: Model) -> Self:
        """What the user has set comes before what a source tells."""
        taken = self.input
        if model.mean and (model.mean, model.std) != (taken.mean, taken.std):
            taken = replace(taken, mean=model.mean, std=model.std, value_range=None)
        if model.bgr is not None:
            taken = replace(taken, bgr=model.bgr)
        if taken == self.input:
            return self
        return replace(self, input=taken, origins=(*self.origins, "the settings"))

    def __str__(self) -> str:
        return f"{self.input} → {self.output} (from {' and '.join(self.origins) or 'the defaults'})"


def in_words(values: PerChannel) -> str:
    """One number if all channels have the same."""
    shown = values if len(set(values)) > 1 else values[:1]
    return "/".join(f"{value:.3g}" for value in shown)
