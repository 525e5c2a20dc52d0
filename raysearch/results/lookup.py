"""Trials and analyses as users name them."""

from pydantic import ValidationError

from raysearch.errors import InputError
from raysearch.evaluation.kinds.analysis import AnalysisEvaluation
from raysearch.results.run_state import RunState
from raysearch.spec import ORIGINAL, Configuration
from raysearch.spec.final import ANALYSES, Analyses
from raysearch.spec.problems import explain
from raysearch.spec.tasks import refusal_of_analyses
from raysearch.spec.trial import Trial
from raysearch.store.description import read_descriptions
from raysearch.store.inputs import with_kept_files


class Original(Trial):
    """The model of `model.weights` as it came. It has no record: its configuration names its weights."""

    @property
    def trial_id(self) -> str:
        return ORIGINAL


def completed_trials(state: RunState) -> dict[str, Trial]:
    return {row["trial_id"]: entry.trial for entry, row in state.rows() if row["status"] == "completed"}


def find_trial(state: RunState, start: str) -> Trial:
    """A completed trial by its id, or by the first four or more digits of it."""
    found = []
    if len(start) >= 4:
        found = [trial for trial_id, trial in completed_trials(state).items() if trial_id.startswith(start)]
    if len(found) != 1:
        raise InputError(
            f"`{start}` names {len(found) or 'none'} of the completed trials in {state.folder}. "
            f"The `trials` table has their ids; the families are {', '.join(state.spec.spaces)}."
        )
    return found[0]


def find_model(state: RunState, name: str) -> Trial:
    """A family's pick at its lowest seed, a trial by id, or the original."""
    if name == ORIGINAL and state.spec.has_original:
        return _original(state)
    if name in state.spec.finished_models:
        raise InputError(f"`{name}` is a model that this run was given, and not one that it trained.")
    if name not in state.spec.spaces:
        return find_trial(state, name)
    picked = set(state.picks().query("family == @name")["config_id"])
    trials = [trial for family, trial in state.entries() if family == name and trial.config_id in picked]
    if not trials:
        raise InputError(f"The family `{name}` has no pick yet; `raysearch status` says why.")
    return min(trials, key=lambda trial: (state.is_repeat(trial), trial.seed))


def _original(state: RunState) -> Original:
    """With the run's copy of its weights, since the user's file may have been replaced."""
    assert state.spec.model.weights
    spec = with_kept_files(state.folder, state.spec, state.manifest, [state.spec.model.weights])
    model = spec.model
    description = read_descriptions(spec.model_copy(update={"references": {}})).get(ORIGINAL)
    if description and not model.input_size and description.preprocessing.shape != state.manifest.data.shape:
        model = model.model_copy(update={"input_size": min(description.preprocessing.shape[1:])})
    return Original(Configuration(model=model), config_id=ORIGINAL, seed=0)


def choose_analyses(state: RunState, names: list[str] | None, images: int | None) -> Analyses:
    """The run's own settings, or else the defaults. `names`, by default all, join those that it has."""
    earlier = state.manifest.analyses or state.spec.final.analyses or Analyses(names=())
    values = earlier.model_dump(mode="json")
    if images is not None:
        values["images"] = images
    values["names"] = list(dict.fromkeys([*earlier.names, *(names or ANALYSES)]))
    if not AnalysisEvaluation.suits(state.spec.task_spec):
        raise InputError(f"{refusal_of_analyses(tuple(names or ANALYSES), state.spec.task)}.")
    try:
        return Analyses.model_validate(values)
    except ValidationError as error:
        raise explain(error, values, ("analyses",)) from None
