"""One point of a family's space, and how it appears in tables and to people."""

import math
from collections import Counter
from functools import cached_property
from typing import Any, Self

from pydantic import model_validator

from raysearch.spec.augment import Augmentation, AugMix, Custom, OneOf, Step, Transform, leaves
from raysearch.spec.consistency import check_labels_stay, split_at_loss
from raysearch.spec.recipe import Train
from raysearch.spec.values import Settings

Cell = bool | int | float | str | None
SYMBOLS = {"width": "W", "sigma": "σ", "tau": "τ", "gamma": "γ"}
WHOLE_LABELS = "mart needs one true class per image; with a step that mixes labels, use pgd_at or trades"


class Configuration(Settings):
    augment: tuple[Step, ...] = ()
    train: Train = Train()

    @model_validator(mode="after")
    def _steps_fit_the_loss(self) -> Self:
        with_loss = [step for step in leaves(self.augment) if isinstance(step, AugMix) and step.jsd_weight]
        if len(with_loss) > 1 or (with_loss and with_loss[0] not in self.augment):
            raise ValueError("augmix with its loss can appear once, outside one_of; else set `jsd_weight: 0`")
        _, separate, _ = split_at_loss(self.augment, self.train.consistency)
        check_labels_stay(separate, lambda step: step.mixes_labels)
        if self.needs_whole_labels and any(step.mixes_labels for step in leaves(self.augment)):
            raise ValueError(WHOLE_LABELS)
        return self

    @property
    def needs_whole_labels(self) -> bool:
        return self.train.adversarial is not None and self.train.adversarial.objective == "mart"

    @property
    def is_late(self) -> bool:
        return bool(self.augment and self.train.augment_from)

    def plain(self) -> "Configuration":
        """The same recipe without the augmentation, and so without the settings that act only on that."""
        return Configuration(train=self.train.model_copy(update={"augment_from": 0.0, "consistency": 0.0}))

    def throughout(self) -> "Configuration":
        """With the augmentation on from the first step."""
        return Configuration(augment=self.augment, train=self.train.model_copy(update={"augment_from": 0.0}))

    def in_pixels(self, side: int) -> "Configuration":
        """With every width in whole pixels, for images whose shorter side is `side`. Ids hash this form."""
        steps = tuple(step.in_pixels(side) for step in self.augment)
        # Not a copy, which would keep the cached `settings`.
        return self if steps == self.augment else Configuration(augment=steps, train=self.train)

    @cached_property
    def settings(self) -> dict[str, Cell]:
        """Every setting by its column name: `patch_gaussian_width`, `cutout2_width`, `train_lr`."""
        cells: dict[str, Cell] = {"augment": describe(self.augment)}
        seen: Counter[str] = Counter()
        for step in leaves(self.augment):
            prefix = numbered(step.title, seen)
            for name, value in step.values.items():
                cells[f"{prefix}_{name}"] = show(value) if isinstance(value, tuple) else value
        return cells | train_cells(self.train.model_dump())

    @property
    def functions(self) -> list[str]:
        return [step.function for step in leaves(self.augment) if isinstance(step, Custom)]

    def label(self, shared: Train) -> str:
        """Such as `W 16, σ 0.3`, followed by whatever differs from the `shared` recipe."""
        alone = len(self.augment) == 1 and not isinstance(self.augment[0], OneOf)
        parts = [_parameters(self.augment[0]) if alone else ""]
        parts[0] = parts[0] or describe(self.augment)
        if self.train != shared:
            common, own = (
                shared.model_dump(exclude_defaults=True),
                self.train.model_dump(exclude_defaults=True),
            )
            changed = [name for name in Train.model_fields if own.get(name) != common.get(name)]
            parts += [f"{name} {show(own.get(name, getattr(self.train, name)))}".strip() for name in changed]
        return ", ".join(filter(None, parts)) or "baseline"


def numbered(title: str, seen: Counter[str]) -> str:
    """`cutout` the first time, then `cutout2`."""
    seen[title] += 1
    return title if seen[title] == 1 else f"{title}{seen[title]}"


def train_cells(values: dict[str, Any], prefix: str = "train") -> dict[str, Cell]:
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
    if not isinstance(value, float):
        return str(value).lower() if value is None or isinstance(value, bool) else str(value)
    if value == math.e:
        return "e"
    levels = round(value * 255, 9)
    return f"{levels:g}/255" if (levels * 4).is_integer() and round(value, 6) != value else f"{value:g}"


def describe(steps: tuple[Augmentation, ...], joint: str = " + ") -> str:
    def one(step: Augmentation) -> str:
        inside = describe(step.choices, " or ") if isinstance(step, OneOf) else _parameters(step)
        return f"{step.title}({inside})" if inside else step.title

    return joint.join(map(one, steps))


def _parameters(step: Augmentation) -> str:
    unusual = step.parameters if isinstance(step, Custom) else step.model_dump(exclude_defaults=True)
    return ", ".join(
        value
        if isinstance(step, Transform) and name == "name"
        else f"{SYMBOLS.get(name, name)} {show(value)}"
        for name, value in step.values.items()
        if (value is not None or isinstance(step, Custom))
        and (name in SYMBOLS or name in unusual or name == "strength")
    )
