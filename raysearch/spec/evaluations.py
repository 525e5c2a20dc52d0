"""The measurements that a spec asks for, each with an id from its data and its resolved settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from raysearch.spec.configuration import Configuration
from raysearch.spec.final import Attack
from raysearch.spec.identity import digest

Kind = Literal["labels", "gaussian", "balanced", "corruption", "attack", "samples", "analysis"]

REVISIONS: dict[Kind, int] = {}
"""Enter a kind here, from 2, when its method is corrected, so that old scores are not reused."""


@dataclass(frozen=True)
class Evaluation:
    kind: Kind
    settings: Mapping[str, Any]
    """Everything that the result depends on besides the model. `data` is the images' fingerprint."""

    @cached_property
    def evaluation_id(self) -> str:
        return digest([self.kind, REVISIONS.get(self.kind, 1), dict(self.settings)])

    def __str__(self) -> str:
        parts = (self.settings.get(key) for key in ("name", "severity"))
        return " ".join(str(part) for part in (self.kind, *parts) if part)


@dataclass(frozen=True)
class ShardedAttack:
    """One attack at one budget. Its shards are recorded one by one."""

    whole: Evaluation
    shards: tuple[Evaluation, ...]

    @classmethod
    def of(cls, attack: Attack, eps: float, split: str, data: str, available: int) -> "ShardedAttack":
        own = {"screen": attack.screen} if attack.name == "autoattack" else {"steps": attack.steps}
        settings = {"split": split, "data": data, "name": attack.name, "norm": attack.norm, "eps": eps, **own}
        images = min(attack.images, available)
        shards = tuple(
            Evaluation("attack", {**settings, "start": start, "stop": min(start + attack.shard, images)})
            for start in range(0, images, attack.shard)
        )
        return cls(
            Evaluation("attack", {**settings, "images": images, "shard": min(attack.shard, images)}), shards
        )


@dataclass(frozen=True)
class Subject:
    """What is measured: a trial's weights, a reference model, or the data alone."""

    key: str
    """The digest that its scores are filed under."""
    trial_id: str | None = field(default=None, compare=False)
    configuration: Configuration | None = field(default=None, compare=False)
    reference: str | None = field(default=None, compare=False)

    @classmethod
    def trained(cls, weights: str, trial_id: str, configuration: Configuration) -> "Subject":
        subject = cls(weights, trial_id, configuration)
        if subject.threat_model == "input":
            return subject
        return cls(digest([weights, subject.threat_model]), trial_id, configuration)

    @property
    def threat_model(self) -> str:
        balance = self.configuration and self.configuration.train.balance
        return balance.threat_model if balance else "input"


DATA = Subject("data")
MODELS_PER_JOB = 32
"""A worker keeps this many models loaded, so a corruption cell is generated once for up to this many."""


@dataclass(frozen=True)
class Job:
    """One task of the final stage. Its images are made once for all its subjects."""

    evaluation: Evaluation
    subjects: tuple[Subject, ...]
