"""The models that the final stage measures."""

from typing import TYPE_CHECKING

import pandas as pd

from raysearch.evaluation.kinds.pictures import SamplesEvaluation
from raysearch.evaluation.models import EvaluatedModel, ListedModel
from raysearch.results.families import FamilyTrial
from raysearch.results.trial_rows import Row
from raysearch.spec import BASELINE, ORIGINAL
from raysearch.spec.trial import Trial

if TYPE_CHECKING:
    from raysearch.results.run_state import RunState


def trained_finalists(state: "RunState") -> list[ListedModel]:
    """Each seed of the picks, the overall pick's base and the baseline, and what `evaluate` added."""
    picks = state.picks()
    pick_of = dict(zip(picks["family"], picks["config_id"], strict=True))
    base = _base_of_overall_pick(state, picks)
    families = list(state.families)

    def place(item: tuple[FamilyTrial, Row]) -> tuple[int, bool, int]:
        _, row = item
        return families.index(row["family"]), row["repeat"], row["seed"]

    models = []
    families_with_a_lead = set()
    for (family, trial), row in sorted(state.rows(), key=place):
        evaluated = state.evaluated_model(trial)
        if evaluated is None:
            continue
        is_control = family == BASELINE or (family, trial.config_id) == base
        if trial.config_id == pick_of.get(family):
            models.append(_listed(evaluated, row, selected=True, leads=family not in families_with_a_lead))
            families_with_a_lead.add(family)
        elif is_control or trial.trial_id in state.manifest.requested:
            models.append(_listed(evaluated, row, selected=False, leads=False))
    return models


def given_finalists(state: "RunState") -> list[ListedModel]:
    """The original, and the references."""
    models = []
    for name, model in state.spec.finished_models.items():
        key = state.manifest.references[name]
        trial_id = ORIGINAL if name == ORIGINAL and state.original else key[:16]
        columns = {"trial_id": trial_id, "family": name, "selected": False, "reference": True}
        evaluated = EvaluatedModel(key, reference=name)
        models.append(ListedModel(evaluated, columns, model.label, is_finalist=True, leads=True))
    return models


def former_finalists(state: "RunState") -> list[ListedModel]:
    """The trials that have been through the final stage, and that it no longer asks for."""
    tested = [(trial, row) for (_, trial), row in state.rows() if state.was_tested(trial)]
    if state.spec.selection.split == "test":
        # Every trial then has test figures, but only picks have samples.
        picked = {trial.config_id for trial, _ in tested if _has_samples(state, trial)}
        tested = [(trial, row) for trial, row in tested if trial.config_id in picked]

    current = {model.evaluated for model in state.finalists()}
    models = []
    for trial, row in tested:
        evaluated = state.evaluated_model(trial)
        if evaluated and evaluated not in current:
            models.append(_listed(evaluated, row, selected=False, leads=False))
    return models


def cleaned_finalists(state: "RunState") -> set[str]:
    """The ids of the finalists whose weights `raysearch clean` removed, and that are not being retrained."""
    cleaned = state.records.cleaned - state.retraining
    if not cleaned:
        return set()
    return cleaned & {model.evaluated.trial_id for model in state.finalists()}


def _base_of_overall_pick(state: "RunState", picks: pd.DataFrame) -> tuple[str, str] | None:
    """Its family and `config_id`. It shows how much of the gain is the network's."""
    if not state.manifest.contents.has_tested_base:
        return None
    for name in picks.loc[picks["overall"].astype(bool), "family"]:
        family = state.families[name]
        if family.base and family.base_pick:
            return family.base, family.base_pick
    return None


def _has_samples(state: "RunState", trial: Trial) -> bool:
    planned = state.plan.for_final_stage
    (samples,) = (evaluation for evaluation in planned if isinstance(evaluation, SamplesEvaluation))
    evaluated = state.evaluated_model(trial)
    return bool(evaluated and state.score(evaluated, samples))


def _listed(evaluated: EvaluatedModel, row: Row, *, selected: bool, leads: bool) -> ListedModel:
    columns = {key: row[key] for key in ("trial_id", "family", "config_id", "seed")}
    columns |= {"selected": selected, "reference": False}
    return ListedModel(evaluated, columns, row["label"], is_finalist=True, leads=leads)
