"""The rounds of a search. Each is a function from the search so far to the trials that it wants."""

import itertools
from collections.abc import Callable

import pandas as pd

from raysearch.results.families import NO_PICK, Family, FamilyTrial
from raysearch.results.search_so_far import Choice, SearchSoFar
from raysearch.selection.confirm import is_open, worth_confirming, worth_repeating
from raysearch.selection.rule import ranking
from raysearch.spec import BASELINE, ORIGINAL
from raysearch.spec.search import Confirm

Round = Callable[[SearchSoFar], list[FamilyTrial]]


def grids(search: SearchSoFar) -> list[FamilyTrial]:
    """The families that wait for no other: each whole grid, or what guided search has chosen so far."""
    entries = []
    for family in search.state.families.values():
        if family.base is None:
            entries += family.trials()
    return entries


def based_on(search: SearchSoFar) -> list[FamilyTrial]:
    """The families that start from another's pick, each as soon as its base has ended."""
    state = search.state
    entries = []
    for family in state.families.values():
        if family.base is None:
            continue
        if _pick_of_base(search, family) != family.base_pick:
            state.find_configurations()  # A guided base may gain some, and so have another pick.
            family.build_on(state.families[family.base], _pick_of_base(search, family))
            state.configurations.read_new_records()
        entries += family.trials()
    return entries


def _pick_of_base(search: SearchSoFar, family: Family) -> str | None:
    """A `config_id` or `NO_PICK`. None until the base, the baseline and Z's family have ended."""
    assert family.base
    base = family.base
    spec = search.state.spec
    rank = spec.spaces[family.name].rank
    names = dict.fromkeys([BASELINE, spec.selection.min_clean_accuracy.anchor, base])
    needed = [search.state.families[name] for name in names if name != ORIGINAL]
    if any(other.unproposed for other in needed):
        return None

    def at_rank(trials: pd.DataFrame) -> list[Choice]:
        ranked = ranking(trials, spec.selection, base)
        return [(base, config_id) for config_id in itertools.islice(ranked, rank - 1, rank)]

    entries = [entry for other in needed for entry in other.trials()]
    chosen = search.choose_among(entries, f"pick {rank} of {base}", at_rank)
    if chosen is None:
        return None
    if not chosen:
        return NO_PICK
    ((_, config_id),) = chosen
    return config_id


def confirmation(search: SearchSoFar) -> list[FamilyTrial]:
    """Under `confirm: {top: N}`: more seeds of each family's leaders, which then decide its pick."""
    spec = search.state.spec
    confirm = spec.search.confirm
    if not isinstance(confirm, Confirm):
        return []
    images = search.state.manifest.data.sizes[spec.selection.split]
    leaders = search.choose(
        "confirmation", lambda trials: worth_confirming(trials, spec.selection, confirm.top, images)
    )
    return search.trials_of(leaders, spec.further_seeds)


def repeats(search: SearchSoFar) -> list[FamilyTrial]:
    """Under `confirm: pick`: more seeds of the overall pick and the baseline, to test the gain."""
    spec = search.state.spec
    if spec.search.confirm != "pick":
        return []
    chosen = search.choose(
        "repeats", lambda trials: worth_repeating(trials, spec.selection, spec.has_original)
    )
    if not chosen:
        return []

    def if_gain_is_open(trials: pd.DataFrame) -> list[Choice]:
        return chosen if is_open(trials, spec.selection) else []

    first_repeats = search.trials_of(chosen, spec.further_seeds)
    if search.choose_among(first_repeats, "more repeats", if_gain_is_open):
        return search.trials_of(chosen, spec.most_further_seeds)
    return first_repeats


ROUNDS: list[Round] = [grids, based_on, confirmation, repeats]
