"""Adversarial attacks: those of the final stage, and the PGD behind `metric: pgd`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from raysearch.evaluation.base import Evaluation, Job, Measured, Outcome, RunView, TimeEstimates
from raysearch.evaluation.models import ListedModel
from raysearch.evaluation.outcomes import counts
from raysearch.spec import Spec
from raysearch.spec.final import Attack
from raysearch.store.manifest import Manifest
from raysearch.store.records import Score
from raysearch.store.schemas import (
    BOOL,
    COUNTS,
    EVALUATED,
    FLOAT,
    INT,
    MODEL_KEY,
    TEXT,
    TableBuilder,
    TableSchema,
)

SELECTION_SHARD = 250
SCREEN_STEPS = 20
SURVIVOR_FORWARDS, SURVIVOR_GRADIENTS = 7852 - 1910, 1910
"""The passes that standard AutoAttack spends on an image that it cannot break."""
FAB_STEPS = 900


@dataclass(frozen=True, kw_only=True)
class AttackEvaluation(Evaluation):
    """One attack at one budget on the first `images`, or its shard from `start` to `stop`."""

    kind = "attack"
    suits_every_task = False
    tables: ClassVar = {
        "attacks": TableSchema(
            (*MODEL_KEY, "evaluation_id"),
            {**EVALUATED, "evaluation_id": TEXT, "attack": TEXT, "norm": TEXT, "eps": FLOAT, "steps": INT}
            | {"screen": BOOL, "threat_model": TEXT, "standard": BOOL, **COUNTS, "warnings": TEXT},
        ),
        "attack_images": TableSchema(
            (*MODEL_KEY, "evaluation_id", "image"),
            {**EVALUATED, "evaluation_id": TEXT, "image": INT, "robust": BOOL, "broken_by": TEXT},
        ),
    }

    split: str
    name: str
    norm: str
    eps: float
    screen: bool | None = None
    steps: int | None = None
    images: int | None = None
    shard: int | None = None
    start: int | None = None
    stop: int | None = None
    selects: bool = False
    """Whether its outcome is the `pgd` metric's. The result is the same, so this is not part of the id."""
    spared: tuple[str, ...] = ()
    """The references that have no gradient to attack by. Nor is this part of the id."""
    further_eps: tuple[float, ...] = ()
    """Other budgets that the same job attacks, each with a record of its own."""

    @classmethod
    def of(cls, attack: Attack, eps: float, split: str, manifest: Manifest) -> Self:
        images = min(attack.images, manifest.data.sizes[split])
        is_autoattack = attack.name == "autoattack"
        return cls(
            split=split,
            data=manifest.data.fingerprints[split],
            name=attack.name,
            norm=attack.norm,
            eps=eps,
            screen=attack.screen if is_autoattack else None,
            steps=None if is_autoattack else attack.steps,
            images=images,
            shard=min(attack.shard, images),
        )

    @classmethod
    def for_selection(cls, spec: Spec, manifest: Manifest) -> list[Self]:
        selection = spec.selection
        if selection.metric != "pgd":
            return []
        images = manifest.data.sizes[selection.split]
        attack = Attack(name="pgd", steps=selection.pgd.steps, images=images, shard=SELECTION_SHARD)
        return [replace(cls.of(attack, selection.pgd.eps, selection.split, manifest), selects=True)]

    @classmethod
    def for_final_stage(cls, spec: Spec, manifest: Manifest) -> list[Self]:
        spared = tuple(name for name, model in spec.references.items() if model.is_onnx)
        return [
            replace(cls.of(attack, eps, "test", manifest), spared=spared)
            for attack in spec.final.attacks
            for eps in attack.eps
        ]

    def applies_to(self, model: ListedModel) -> bool:
        return model.is_finalist and model.evaluated.reference not in self.spared

    @property
    def settings(self) -> dict[str, Any]:
        left_out = ("selects", "spared", "further_eps")
        return {name: value for name, value in super().settings.items() if name not in left_out}

    @property
    def beside(self) -> list[Self]:
        return [replace(self, eps=eps, further_eps=()) for eps in self.further_eps]

    @cached_property
    def parts(self) -> list[Self]:
        if self.images is None or self.shard is None:
            return [self]
        return [
            replace(self, images=None, shard=None, start=start, stop=min(start + self.shard, self.images))
            for start in range(0, self.images, self.shard)
        ]

    @property
    def methods(self) -> list[str]:
        return [*super().methods, f"attack {self.name}"]

    def cost(self, times: TimeEstimates, models: int) -> float:
        """For AutoAttack, if every image falls to its screen."""
        return (
            models * self._size * (1 + len(self.further_eps)) * (self.steps or SCREEN_STEPS) * times.gradient
        )

    def survivor_cost(self, times: TimeEstimates, models: int) -> float:
        """What AutoAttack adds if every image survives it."""
        per_survivor = SURVIVOR_FORWARDS * times.forward + SURVIVOR_GRADIENTS * times.gradient
        per_survivor += len(self.further_eps) * (per_survivor - FAB_STEPS * (times.forward + times.gradient))
        return models * self._size * per_survivor if self.name == "autoattack" else 0.0

    @property
    def _size(self) -> int:
        return self.images or (self.stop or 0) - (self.start or 0)

    def outcomes(self, scores: list[Score]) -> Iterator[Outcome]:
        measure, cell = ("pgd", "") if self.selects else ("attack", self.evaluation_id)
        yield Outcome(self.split, measure, cell, _robust(scores))

    @classmethod
    def add_rows(cls, tables: TableBuilder, results: list[Measured], state: RunView) -> None:
        for attack, model, shards in results:
            if not model.is_finalist:
                continue
            key = model.columns | {"evaluation_id": attack.evaluation_id}
            robust = _robust(shards)
            warnings = dict.fromkeys(warning for shard in shards for warning in shard.details["warnings"])
            tables.add(
                "attacks",
                key,
                {name: getattr(attack, name) for name in ("norm", "eps", "steps", "screen")},
                counts(robust),
                attack=attack.name,
                threat_model=model.evaluated.threat_model,
                standard=all(shard.details["standard"] for shard in shards),
                warnings="\n".join(warnings),
            )
            broken_by = [name for shard in shards for name in shard.details["broken_by"]]
            for image, name in enumerate(broken_by):
                tables.add("attack_images", key, image=image, robust=robust[image], broken_by=name)


def with_budgets_together(jobs: list[Job]) -> list[Job]:
    """AutoAttack's jobs that differ only in the budget become one, since they share much of their work."""
    together: dict[object, Job] = {}
    for position, job in enumerate(jobs):
        if not isinstance(attack := job.evaluation, AttackEvaluation) or not attack.screen:
            together[position] = job
        elif (
            first := together.setdefault(key := (replace(attack, eps=0).evaluation_id, job.models), job)
        ) is not job:
            assert isinstance(first.evaluation, AttackEvaluation)
            budgets = (*first.evaluation.further_eps, attack.eps)
            together[key] = Job(replace(first.evaluation, further_eps=budgets), job.models)
    return list(together.values())


def _robust(shards: list[Score]) -> NDArray[np.bool_]:
    return np.concatenate([shard.correct() for shard in shards])
