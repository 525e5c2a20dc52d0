"""The evaluations that a spec asks for on this run's data."""

from functools import cached_property

from raysearch.spec import Spec
from raysearch.spec.evaluations import Evaluation, Kind, ShardedAttack
from raysearch.spec.final import SEVERITIES, Attack
from raysearch.store.analysis_schemas import ANALYSIS_SETTINGS
from raysearch.store.manifest import Manifest

SELECTION_SHARD = 250


class Wanted:
    def __init__(self, spec: Spec, manifest: Manifest) -> None:
        self._spec, self._manifest = spec, manifest

    def labels(self, split: str) -> Evaluation:
        return self._on(split, "labels")

    def gaussian(self, split: str) -> Evaluation:
        """Clean accuracy, and accuracy under each σ."""
        return self._on(split, "gaussian", sigmas=list(self._spec.selection.sigmas))

    @cached_property
    def selection_attack(self) -> ShardedAttack | None:
        selection = self._spec.selection
        if selection.metric != "pgd":
            return None
        images = self._manifest.data.sizes[selection.split]
        attack = Attack(name="pgd", steps=selection.pgd.steps, images=images, shard=SELECTION_SHARD)
        return self._attack(attack, selection.pgd.eps, selection.split)

    @cached_property
    def for_selection(self) -> list[Evaluation]:
        """What every trial is scored on. Only the selection split appears here."""
        shards = self.selection_attack.shards if self.selection_attack else ()
        return [self.gaussian(self._spec.selection.split), *shards]

    @cached_property
    def balanced(self) -> Evaluation | None:
        return self._on("test", "balanced") if self._spec.final.balanced_images else None

    @cached_property
    def cells(self) -> list[Evaluation]:
        settings, facts = self._spec.final.corruptions, self._manifest.corruptions
        if settings is None or facts is None:
            return []
        shared = {"data": facts.fingerprint, "source": facts.source, "images": facts.images}
        shared |= {"balanced_images": self._spec.final.balanced_images}
        return [
            Evaluation("corruption", {**shared, "name": name, "severity": severity})
            for name in settings.names
            for severity in SEVERITIES
        ]

    @cached_property
    def attacks(self) -> list[ShardedAttack]:
        found = [
            self._attack(attack, eps, "test") for attack in self._spec.final.attacks for eps in attack.eps
        ]
        return list({attack.whole.evaluation_id: attack for attack in found}.values())

    @cached_property
    def samples(self) -> Evaluation:
        return self._on("train", "samples")

    @cached_property
    def analyses(self) -> list[Evaluation]:
        settings = self._manifest.analyses or self._spec.final.analyses
        if settings is None:
            return []
        values = settings.model_dump() | {"images": min(settings.images, self._manifest.data.sizes["test"])}
        return [
            self._on(
                "test", "analysis", name=name, analyses={key: values[key] for key in ANALYSIS_SETTINGS[name]}
            )
            for name in dict.fromkeys(settings.names)
        ]

    def _on(self, split: str, kind: Kind, **settings: object) -> Evaluation:
        return Evaluation(kind, {"split": split, "data": self._manifest.data.fingerprints[split], **settings})

    def _attack(self, attack: Attack, eps: float, split: str) -> ShardedAttack:
        data = self._manifest.data
        return ShardedAttack.of(attack, eps, split, data.fingerprints[split], data.sizes[split])
