"""One configuration trained with one seed, and the ids that tell whether it was trained before."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from raysearch.spec.augment import leaves
from raysearch.spec.configuration import Configuration
from raysearch.spec.identity import digest
from raysearch.spec.recipe import Model, Train
from raysearch.spec.revisions import Revisions, revision_of


@dataclass(frozen=True)
class Trial:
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


def training_methods(configuration: Configuration, model: Model) -> list[str]:
    """The methods whose correction would change this configuration's weights."""
    train = configuration.train
    methods = ["training", f"model {model}", f"optimizer {train.optimizer}"]
    methods += [f"step {step.kind}" for step in leaves(configuration.augment)]
    methods += [f"objective {train.adversarial.objective}"] if train.adversarial else []
    methods += ["step bass"] if train.balance else []
    return list(dict.fromkeys(methods))


def config_id(
    configuration: Configuration, model: Model, data: str, code: Mapping[str, str], revisions: Revisions
) -> str:
    """Hash what defines the training. `data` is the train split's fingerprint, `code` the users' digests."""
    configuration = configuration if configuration.augment else configuration.plain()
    functions = filter(None, [model.function, *configuration.functions])
    return digest(
        {
            "revision": revision_of(training_methods(configuration, model), revisions),
            "data": data,
            "model": model.model_dump(exclude_defaults=True),
            "code": {function: code[function] for function in functions},
            **configuration.model_dump(exclude_defaults=True),
        }
    )
