"""What a run would do."""

from dataclasses import dataclass, field
from typing import Any

from raysearch.spec import Spec, code
from raysearch.state import RunState
from raysearch.store.folder import Folder
from raysearch.store.run import earlier_manifest


@dataclass(frozen=True)
class Plan:
    trials: list[dict[str, Any]]
    """Each known trial's family, label, seed, status and settings; its ids too once the run exists."""
    guided: dict[str, int]
    """For each guided family, how many more configurations Optuna will choose."""
    damaged: list[str] = field(default_factory=list)


def make_plan(spec: Spec, folder: Folder) -> Plan:
    """Ids need the data's fingerprint, so the data is read only when there are records to compare with."""
    from raysearch import data

    data.check(spec.data)
    for function in spec.functions:
        code.code_digest(function, spec.code)
    if any(model.weights for model in spec.finished_models.values()):
        from raysearch.pipeline.given_models import check_weights_files

        check_weights_files(spec)
    if earlier_manifest(folder) is None or spec.is_audit:
        return _fresh_plan(spec)
    from raysearch.pipeline.prepare import describe

    state = RunState(spec, describe(spec, data.prepare(spec.data, download=False)), folder)
    trials = []
    for family, trial in state.entries():
        record = state.record(trial)
        row = {"family": family, "label": trial.configuration.label(spec.train), "seed": trial.seed}
        row |= {"status": record.status if record else "pending", "done": state.is_done(trial)}
        row |= {"trial_id": trial.trial_id, "config_id": trial.config_id}
        trials.append(row | {"settings": trial.configuration.settings})
    guided = {family: count for family in spec.spaces if (count := state.unproposed(family))}
    return Plan(trials, guided, sorted(state.records.damaged))


def _fresh_plan(spec: Spec) -> Plan:
    trials = [
        {
            "family": family,
            "label": configuration.label(spec.train),
            "seed": seed,
            "status": "pending",
            "done": False,
        }
        | {"trial_id": None, "config_id": None, "settings": configuration.settings}
        for family, space in spec.spaces.items()
        if not spec.is_guided(family)
        for configuration in map(space.at, space.points())
        for seed in spec.seeds
    ]
    return Plan(trials, {family: spec.budget(family) for family in spec.spaces if spec.is_guided(family)})
