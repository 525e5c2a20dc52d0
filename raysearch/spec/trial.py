"""One configuration trained with one seed, and the ids that tell whether it was trained before."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from raysearch.spec.augment import Augmentation, Custom, OneOf, leaves
from raysearch.spec.configuration import Configuration
from raysearch.spec.identity import digest
from raysearch.spec.recipe import Model, Train
from raysearch.spec.revisions import Revisions, revision_of
from raysearch.spec.threshold import Threshold
from raysearch.spec.values import Settings
from raysearch.upgrade import first_defaults


@dataclass(frozen=True)
class Trial:
    """One configuration trained with one seed."""

    configuration: Configuration
    config_id: str
    seed: int

    @property
    def trial_id(self) -> str:
        return digest([self.config_id, self.seed])

    def with_seed(self, seed: int) -> "Trial":
        return replace(self, seed=seed)


@dataclass(frozen=True)
class Start:
    """The first steps of a trial without augmentation, shared by every trial that agrees with it so far."""

    plain: Trial
    step: int

    @property
    def start_id(self) -> str:
        return digest([self.plain.trial_id, self.step])


def steps_per_epoch(train: Train, images: int) -> int:
    """Whole batches only, so that every step has one shape. Each epoch leaves out other images."""
    return max(images // train.batch_size, 1)


def augment_step(train: Train, images: int) -> int:
    """The first step, counted from 0, that has the augmentation."""
    return math.floor(train.augment_from * train.epochs * steps_per_epoch(train, images) + 1e-6)


def training_methods(configuration: Configuration) -> list[str]:
    """The methods whose correction would change this configuration's weights."""
    train = configuration.train
    methods = [
        "training",
        f"model {configuration.model}",
        f"optimizer {train.optimizer}",
        f"loss {train.loss}",
    ]
    methods += [f"step {step.kind}" for step in leaves(configuration.augment)]
    methods += [f"corruption {name}" for name in configuration.trained_corruptions]
    if configuration.adaptation.keeps_backbone:
        methods.append("probe")
    if train.adversarial:
        methods.append(f"objective {train.adversarial.objective}")
    if train.balance:
        methods.append("step bass")
    return list(dict.fromkeys(methods))


def config_id(
    configuration: Configuration, model: Model, data: str, code: Mapping[str, str], revisions: Revisions
) -> str:
    """Hash what defines the training.

    `model` is the configuration's own `without_paths`, so that moving a file moves no id. `data` is the train
    split's fingerprint, and `code` has the digest of each of the user's functions.
    """
    if not configuration.augment:
        configuration = configuration.plain()
    return digest(
        {
            "revision": revision_of(training_methods(configuration), revisions),
            "data": data,
            "code": {function: code[function] for function in configuration.functions},
            **for_id(configuration),
            "model": for_id(model),
        }
    )


def for_id(value: Any) -> Any:
    """Settings as plain values, without those that equal their first default.

    So neither a new setting nor a changed default gives a saved trial another id, or a new trial an old one.
    """
    if isinstance(value, tuple):
        return [for_id(item) for item in value]
    if isinstance(value, Threshold):
        return str(value)
    if not isinstance(value, Settings):
        return value
    if isinstance(value, OneOf):
        return {value.kind: for_id(value.choices)}
    if isinstance(value, Custom):
        return {value.function: value.parameters}
    if isinstance(value, Augmentation):
        return {value.kind: _unusual_settings(value)}
    return _unusual_settings(value)


def _unusual_settings(group: Settings) -> dict[str, Any]:
    changed_defaults = first_defaults(type(group).__name__)
    unusual = dict(group.model_extra or {})
    for name, field in type(group).model_fields.items():
        default = changed_defaults.get(name, field.default)
        usual_value = {} if isinstance(default, Settings) else for_id(default)
        value = for_id(getattr(group, name))
        if value != usual_value:
            unusual[name] = value
    return unusual
