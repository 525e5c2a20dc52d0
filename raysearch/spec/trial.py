"""One configuration trained with one seed, and the ids that tell whether it was trained before."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from raysearch.spec.configuration import Configuration
from raysearch.spec.identity import digest
from raysearch.spec.recipe import Model

REVISION = 1
"""Raise this when a training method is corrected, so that old trials are not reused."""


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


def config_id(configuration: Configuration, model: Model, data: str, code: Mapping[str, str]) -> str:
    """Hash what defines the training. `data` is the train split's fingerprint, `code` the users' digests."""
    functions = filter(None, [model.function, *configuration.functions])
    return digest(
        {
            "revision": REVISION,
            "data": data,
            "model": model.model_dump(exclude_defaults=True),
            "code": {function: code[function] for function in functions},
            **configuration.model_dump(exclude_defaults=True),
        }
    )
