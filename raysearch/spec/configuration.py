"""One point of a family's space, and how it appears in tables and to people."""

import math
from collections import Counter
from functools import cached_property
from typing import Any, Self

from pydantic import ValidationInfo, field_validator, model_validator

from raysearch.spec.adaptation import Adaptation
from raysearch.spec.augment import Augmentation, AugMix, Corrupt, Custom, OneOf, Step, Transform, leaves
from raysearch.spec.consistency import check_labels_stay, split_at_loss
from raysearch.spec.corruptions import as_sets, own_functions, parts_of
from raysearch.spec.recipe import DEFAULT_MODEL, Model, Train
from raysearch.spec.values import Settings

Cell = bool | int | float | str | None
SYMBOLS = {"width": "W", "sigma": "σ", "tau": "τ", "gamma": "γ"}
NOT_FROZEN = "need the whole network to train; set `train.freeze: none`"
WHOLE_LABELS = "mart needs one true class per image; with a step that mixes labels, use pgd_at or trades"
WHOLE_IMAGES = "`feature_loss` needs one clean image for each; with a step that mixes labels, set it to 0"


class Configuration(Settings):
    """A model, the augmentations that it trains with, and the recipe."""

    model: Model = DEFAULT_MODEL
    augment: tuple[Step, ...] = ()
    train: Train = Train()

    @field_validator("train")
    @classmethod
    def _in_effect(cls, train: Train, info: ValidationInfo) -> Train:
        model = info.data.get("model", DEFAULT_MODEL)
        needs_steps = train.adversarial or train.consistency or train.dropblock < 1
        if needs_steps and not train.adaptation(model).has_epochs:
            raise ValueError(f"adversarial, consistency and dropblock {NOT_FROZEN}")
        return train.in_effect(model)

    @model_validator(mode="after")
    def _steps_fit_the_loss(self) -> Self:
        with_loss = [step for step in leaves(self.augment) if isinstance(step, AugMix) and step.jsd_weight]
        is_inside_one_of = any(step not in self.augment for step in with_loss)
        if len(with_loss) > 1 or is_inside_one_of:
            raise ValueError("augmix with its loss can appear once, outside one_of; else set `jsd_weight: 0`")
        if with_loss and not self.adaptation.has_epochs:
            raise ValueError(f"augmix's views {NOT_FROZEN}, or `jsd_weight: 0`")
        _, separate, _ = split_at_loss(self.augment, self.train.consistency)
        check_labels_stay(separate, lambda step: step.mixes_labels)
        if any(step.mixes_labels for step in leaves(self.augment)):
            self.check_labels_may_mix()
        return self

    def check_labels_may_mix(self) -> None:
        """Raises `ValueError` if the loss needs each image to stay one image of one class."""
        if self.train.adversarial and self.train.adversarial.objective == "mart":
            raise ValueError(WHOLE_LABELS)
        if self.train.feature_loss:
            raise ValueError(WHOLE_IMAGES)

    @property
    def adaptation(self) -> Adaptation:
        return self.train.adaptation(self.model)

    @property
    def is_plain_probe(self) -> bool:
        """Whether training draws nothing at random."""
        return self.adaptation.keeps_backbone and not self.augment

    @property
    def depends_on_seed(self) -> bool:
        """As far as the spec tells. `Manifest.depends_on_seed` also knows the user's own networks."""
        return not (self.is_plain_probe and self.model.is_trained)

    @property
    def is_late(self) -> bool:
        return bool(self.augment and self.train.augment_from)

    def replaced(self, **parts: Any) -> "Configuration":
        """With another `model`, `augment` or `train`. A copy would keep the cached `settings`."""
        return Configuration(**{"model": self.model, "augment": self.augment, "train": self.train, **parts})

    def with_train(self, **settings: Any) -> "Configuration":
        """With these settings of the recipe changed."""
        return self.replaced(train=self.train.model_copy(update=settings))

    def plain(self) -> "Configuration":
        """The same recipe without the augmentation, and so without the settings that act only on that."""
        return self.replaced(augment=()).with_train(augment_from=0.0, consistency=0.0, views=1)

    def throughout(self) -> "Configuration":
        """With the augmentation on from the first step."""
        return self.with_train(augment_from=0.0)

    def in_pixels(self, side: int) -> "Configuration":
        """With every width in whole pixels, for images whose shorter side is `side`. Ids hash this form."""
        steps = tuple(step.in_pixels(side) for step in self.augment)
        return self if steps == self.augment else self.replaced(augment=steps)

    @cached_property
    def settings(self) -> dict[str, Cell]:
        """Every setting by its column name: `patch_gaussian_width`, `cutout2_width`, `train_lr`."""
        cells: dict[str, Cell] = {"model": describe_model(self.model), "augment": describe(self.augment)}
        seen: Counter[str] = Counter()
        for step in leaves(self.augment):
            prefix = numbered(step.title, seen)
            for name, value in step.values.items():
                cells[f"{prefix}_{name}"] = show(value) if isinstance(value, tuple) else value
        recipe = self.train.model_dump()
        if in_effect := self.adaptation.settings:
            recipe = {name: value if name in in_effect else None for name, value in recipe.items()}
        return cells | train_cells(recipe)

    @property
    def trained_corruptions(self) -> list[str]:
        """The corruptions that its `corrupt` steps show it, with each stack taken apart."""
        steps = (step for step in leaves(self.augment) if isinstance(step, Corrupt))
        return parts_of(name for step in steps for name in step.names)

    def trained_on(self, corruption: str) -> bool:
        """Whether training showed it this corruption, or a part of this stack."""
        return not set(self.trained_corruptions).isdisjoint(parts_of([corruption]))

    @property
    def step_functions(self) -> list[str]:
        """The user's own augmentations, as `module:function`."""
        steps = [step.function for step in leaves(self.augment) if isinstance(step, Custom)]
        return steps + own_functions(self.trained_corruptions)

    @property
    def functions(self) -> list[str]:
        """All of the user's code that training calls: the network, the augmentations and the loss."""
        named = [self.model.function, *self.step_functions, self.train.own_loss]
        return [function for function in named if function]

    def label(self, shared: Train, shared_model: Model | None = None) -> str:
        """Such as `W 16, σ 0.3`, followed by whatever differs from the shared model and recipe."""
        parts = [self._augment_label()]
        if shared_model and self.model != shared_model:
            parts.append(_model_beside(self.model, shared_model))
        if self.adaptation.has_epochs != shared.adaptation(self.model).has_epochs:
            parts.append(self.adaptation.label)
            shared = shared.model_copy(update={"freeze": self.train.freeze})
        if "lr" not in self.train.model_fields_set:  # Its own default says nothing.
            shared = shared.model_copy(update={"lr": self.train.lr})
        parts += _differences(self.train, shared.in_effect(self.model))
        return ", ".join(filter(None, parts)) or "baseline"

    def _augment_label(self) -> str:
        """A single step goes by its parameters alone, since its family's name says which step it is."""
        if len(self.augment) == 1 and not isinstance(self.augment[0], OneOf):
            return _parameters(self.augment[0]) or describe(self.augment)
        return describe(self.augment)


def _differences(train: Train, shared: Train) -> list[str]:
    """Such as `epochs 60`, for each setting of a recipe that is not the shared one."""
    if train == shared:
        return []
    values = train.model_dump(exclude_defaults=True)
    shared_values = shared.model_dump(exclude_defaults=True)
    differences = []
    for name in Train.model_fields:
        if values.get(name) != shared_values.get(name):
            value = values.get(name, getattr(train, name))
            differences.append(f"{name} {show(value)}".strip())
    return differences


def _model_beside(model: Model, shared: Model) -> str:
    """Where the shared model is pretrained, only one that is not says so."""
    if not shared.pretrained:
        return describe_model(model, size=True)
    name = describe_model(model.model_copy(update={"pretrained": False}), size=True)
    return name if model.pretrained else f"{name} from scratch"


def numbered(title: str, seen: Counter[str]) -> str:
    """`cutout` the first time, then `cutout2`."""
    seen[title] += 1
    return title if seen[title] == 1 else f"{title}{seen[title]}"


def train_cells(values: dict[str, Any], prefix: str = "train") -> dict[str, Cell]:
    """A recipe's settings by column, such as `train_lr` and `train_adversarial_eps`."""
    cells: dict[str, Cell] = {}
    for name, value in values.items():
        cells[f"{prefix}_{name}"] = show(value) if isinstance(value, dict | tuple) else value
        if isinstance(value, dict):
            cells |= train_cells(value, f"{prefix}_{name}")
    return cells


def show(value: Any) -> str:
    """A value as a person would write it: `e`, `8/255`, `30 60 80`."""
    if isinstance(value, dict):
        return " ".join(f"{name} {show(item)}" for name, item in value.items() if item is not None)
    if isinstance(value, tuple | list):
        return " ".join(map(show, value))
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, float):
        return str(value)
    if value == math.e:
        return "e"
    grey_levels = round(value * 255, 9)
    is_short_decimal = round(value, 6) == value
    if (grey_levels * 4).is_integer() and not is_short_decimal:
        return f"{grey_levels:g}/255"
    return f"{value:g}"


def describe_model(model: Model, *, size: bool = False) -> str:
    """Its label, and what tells it from another model of the same network: `resnet18 pretrained`."""
    words = [model.label]
    if model.pretrained:
        words.append("pretrained")
    if model.mean and not model.weights:
        words.append(show({"mean": model.mean, "std": model.std}))
    if detector := model.retinanet.model_dump(exclude_defaults=True):
        words.append(show(detector))
    if size and isinstance(model.input_size, int):
        words.append(f"at {model.input_size} px")
    return " ".join(words)


def describe(steps: tuple[Augmentation, ...], joint: str = " + ") -> str:
    """The steps in words: `cutout(W 8) + mixup(strength 1)`."""
    return joint.join(map(_describe_step, steps))


def _describe_step(step: Augmentation) -> str:
    inside = describe(step.choices, " or ") if isinstance(step, OneOf) else _parameters(step)
    return f"{step.title}({inside})" if inside else step.title


def _parameters(step: Augmentation) -> str:
    """Those that are usually searched, and any other that is not at its default."""
    if isinstance(step, Custom):
        return ", ".join(_parameter(name, value) for name, value in step.parameters.items())
    unusual = step.model_dump(exclude_defaults=True)
    if isinstance(step, Corrupt):
        others = [_parameter(name, value) for name, value in unusual.items() if name != "names"]
        return ", ".join([" ".join(as_sets(step.names)), *others])
    words = []
    for name, value in step.values.items():
        if isinstance(step, Transform) and name == "name":
            words.append(value)
        elif value is not None and (name in SYMBOLS or name == "strength" or name in unusual):
            words.append(_parameter(name, value))
    return ", ".join(words)


def _parameter(name: str, value: Any) -> str:
    return f"{SYMBOLS.get(name, name)} {show(value)}"
