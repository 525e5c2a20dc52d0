"""The work that a run still has before it, with stand-ins for what the search has yet to choose."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from raysearch.evaluation.base import Evaluation, Job
from raysearch.evaluation.models import EvaluatedModel, ListedModel
from raysearch.results.families import FamilyTrial
from raysearch.results.jobs import final_jobs
from raysearch.results.rounds import confirmation, repeats
from raysearch.results.run_state import RunState
from raysearch.spec import BASELINE, Configuration
from raysearch.spec.search import Confirm
from raysearch.spec.space import Space
from raysearch.spec.trial import Trial

Slowness = Callable[[Configuration], float]
"""Any measure of the time that a configuration's network takes. The slowest is assumed to win."""


def expected_rounds(state: RunState, slowness: Slowness) -> list[list[FamilyTrial]]:
    """The trials to do, in rounds that wait for each other: grids, `based_on` families, and more seeds."""
    to_do = _known_trials(state)
    for family in state.spec.spaces:
        to_do += _unknown_trials(state, family, slowness)

    by_depth: dict[int, list[FamilyTrial]] = defaultdict(list)
    more_seeds = []
    for entry in to_do:
        if entry.trial.seed in state.spec.seeds:
            by_depth[_depth(state.spec.spaces[entry.family])].append(entry)
        else:
            more_seeds.append(entry)
    rounds = [by_depth[depth] for depth in sorted(by_depth)]

    has_chosen_further_seeds = bool(state.rounds[confirmation] or state.rounds[repeats])
    if rounds and not has_chosen_further_seeds:
        more_seeds += _further_seeds(state, slowness)
    if more_seeds:
        rounds.append(more_seeds)
    return rounds


def expected_jobs(state: RunState, slowness: Slowness | None = None) -> list[Job]:
    """The final stage's jobs once the search has ended. By default latency says which model is slowest."""

    def latency(configuration: Configuration) -> float:
        profile = state.manifest.profile(configuration)
        return (profile and profile.latency_ms) or 0.0

    slowness = slowness or latency
    return jobs_after(state, itertools.chain(*expected_rounds(state, slowness)), slowness)


def jobs_after(state: RunState, trials: Iterable[FamilyTrial], slowness: Slowness) -> list[Job]:
    """The final stage's jobs if just these trials are added, and become their families' picks."""
    slowest: dict[tuple[str, int], Configuration] = {}
    for family, trial in trials:
        so_far = slowest.get((family, trial.seed), trial.configuration)
        slowest[family, trial.seed] = max(so_far, trial.configuration, key=slowness)

    stand_ins = [
        ListedModel(
            EvaluatedModel(f"{family} {seed}", None, configuration),
            {},
            is_finalist=True,
            leads=seed == min(state.spec.seeds),
        )
        for (family, seed), configuration in slowest.items()
    ]
    staying = [
        model
        for model in state.finalists()
        if (model.columns["family"], model.columns.get("seed")) not in slowest
    ]
    untrained = {model.evaluated for model in stand_ins}
    scored_in_search = {part.evaluation_id for part in state.plan.selection_parts}

    def is_scored(evaluated: EvaluatedModel, part: Evaluation) -> bool:
        if evaluated in untrained:
            return part.evaluation_id in scored_in_search
        return state.score(evaluated, part) is not None

    return final_jobs(state, stand_ins + staying, is_scored)


def _depth(space: Space) -> int:
    """How many families must end, one after the other, before this one starts."""
    return 1 + _depth(space.base) if space.base else 0


def _known_trials(state: RunState) -> list[FamilyTrial]:
    """Each once, though two families may share it."""
    found: dict[str, FamilyTrial] = {}
    for entry in state.entries():
        if not state.is_done(entry.trial):
            found.setdefault(entry.trial.trial_id, entry)
    return list(found.values())


def _unknown_trials(state: RunState, family: str, slowness: Slowness) -> list[FamilyTrial]:
    """Those that Optuna has still to choose, or that wait for the pick of their base."""
    count = state.families[family].unproposed
    if count == 0:
        return []
    space = _likely_space(state, family, slowness)
    if space is None:
        return []
    if state.spec.is_guided(family):
        stand_ins = _slowest(state, space, slowness) * count
        return list(_at_seeds(state, family, stand_ins, state.spec.seeds))
    grid = [space.at(point) for point in space.points()]
    entries = _at_seeds(state, family, grid, state.spec.seeds)
    return [entry for entry in entries if not state.is_done(entry.trial)]


def _further_seeds(state: RunState, slowness: Slowness) -> list[FamilyTrial]:
    """Of each family's leaders or, under `confirm: pick`, of the baseline and the costliest pick."""
    spec = state.spec
    if not spec.further_seeds:
        return []
    picks: dict[str, list[FamilyTrial]] = {}
    for family in spec.spaces:
        if space := _likely_space(state, family, slowness):
            slowest = _slowest(state, space, slowness)
            picks[family] = list(_at_seeds(state, family, slowest, spec.further_seeds))
    if isinstance(spec.search.confirm, Confirm):
        confirming = []
        for family, entries in picks.items():
            leaders = min(spec.search.confirm.top, spec.budget(family))
            confirming += entries * leaders
        return confirming

    def effort(entries: list[FamilyTrial]) -> float:
        configuration = entries[0].trial.configuration
        return slowness(configuration) * configuration.train.epochs

    baseline = picks.pop(BASELINE, [])
    if not picks and not spec.has_original:  # There is no gain to test.
        return []
    return baseline + max(filter(None, picks.values()), key=effort, default=[])


def _at_seeds(
    state: RunState, family: str, configurations: list[Configuration], seeds: Iterable[int]
) -> Iterator[FamilyTrial]:
    for configuration, seed in itertools.product(configurations, seeds):
        is_new_model = seed == state.spec.seeds[0] or state.manifest.depends_on_seed(configuration)
        if is_new_model and not state.is_too_slow(configuration):
            config_id = state.configurations.identify(configuration)
            yield FamilyTrial(family, Trial(configuration, config_id, seed))


def _slowest(state: RunState, space: Space, slowness: Slowness) -> list[Configuration]:
    """One configuration, or none if all are over `selection.max_latency`."""
    examples = [example for example in space.examples() if not state.is_too_slow(example)]
    return [max(examples, key=slowness)] if examples else []


def _likely_space(state: RunState, family: str, slowness: Slowness) -> Space | None:
    """A family's space or, while it waits for its base, its space if the slowest model wins there."""
    space = state.spec.spaces[family]
    if not state.families[family].is_waiting:
        return state.families[family].space
    assert space.base
    base = _likely_space(state, space.base.family, slowness)
    if base is None:
        return None
    points = [point for point in base.example_points() if not state.is_too_slow(base.at(point))]
    points.sort(key=lambda point: slowness(base.at(point)), reverse=True)
    if not points or space.rank > base.size:
        return None
    return space.following(base, points[min(space.rank, len(points)) - 1])
