from fractions import Fraction
from statistics import mean

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raysearch.errors import InputError
from raysearch.selection.rule import select
from raysearch.store.schemas import search_schemas

COLUMNS = ["family", "config_id", "status", "clean_accuracy", "gaussian_accuracy"]

# Few levels, none of them exact in binary: ties, and accuracies equal to Z, come up all the time.
levels = st.integers(1, 7).map(lambda tenths: Fraction(tenths, 10))
trial = st.tuples(
    st.sampled_from(["baseline", "a", "b"]),
    st.sampled_from("pqrs"),
    st.sampled_from(["completed"] * 9 + ["failed", "diverged", "pruned"]),
    levels,
    levels,
)


def table(*rows, **columns):
    frame = pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(COLUMNS[3:], float))
    return frame.assign(**columns)


def brute_force(rows, z, metric):
    """Each family's pick and the overall one, in exact arithmetic."""
    scored = []
    for family, config_id in {row[:2] for row in rows}:
        seeds = [row for row in rows if row[:2] == (family, config_id)]
        if all(row[2] == "completed" for row in seeds):
            clean, noisy = mean(row[3] for row in seeds), mean(row[4] for row in seeds)
            scored.append((family, config_id, clean, noisy - clean if metric == "relative" else noisy))

    def choose(options):
        if feasible := [option for option in options if option[2] >= z]:
            return min(feasible, key=lambda option: (-option[3], -option[2], option[1]))
        return min(options, key=lambda option: (-option[2], option[1]))

    picks = [choose([own for own in scored if own[0] == family]) for family in {own[0] for own in scored}]
    return {pick[0]: (pick[1], pick[2] >= z) for pick in picks}, [choose(scored)[1]] if scored else []


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    st.lists(trial, max_size=14),
    levels,
    st.sampled_from([None, "baseline", "a"]),
    st.sampled_from(["relative", "absolute"]),
)
def test_agrees_with_a_brute_force_rule(rows, level, anchor, metric):
    z, written = level, float(level)
    if anchor == "a":
        rows = [*rows, ("a", "t", "completed", Fraction(1, 10), Fraction(1, 10))]
    if anchor:
        offset = level - Fraction(4, 10)
        written = f"{anchor} {int(offset * 100):+}%"
        completed = [row for row in rows if row[0] == anchor and row[2] == "completed"]
        accuracies = [mean(row[3] for row in completed if row[1] == name) for _, name, *_ in completed]
        z = max(accuracies) + offset if completed else None
    picks, overall = brute_force(rows, z, metric) if z is not None else ({}, [])

    found = select(table(*rows), written, metric)

    assert {row.family: (row.config_id, row.meets_minimum) for row in found.itertuples()} == picks
    assert list(found.loc[found["overall"], "config_id"]) == overall


@pytest.mark.parametrize("z", [0.965, 96.5, "96.5%", "baseline - 0.5%"])
def test_an_accuracy_equal_to_z_meets_it(z):
    trials = table(
        ("baseline", "b", "completed", 0.97, 0.2),
        ("noise", "safe", "completed", 0.98, 0.3),
        *(("noise", "equal", "completed", clean, 0.6) for clean in (0.9649, 0.9650, 0.9651)),
        ("noise", "one image short", "completed", 0.96498, 0.9),
    )
    assert list(select(trials, z)["config_id"]) == ["b", "equal"]


def test_gives_the_selection_table_with_settings_and_spread():
    rows = [("noise", "a", "completed", 0.90, 0.5), ("noise", "a", "completed", 0.92, 0.6)]
    trials = table(*rows, label="W 16", width=16, seed=[0, 1]).set_axis([7, 7])
    before = trials.copy()

    found = select(trials, 0.9)

    assert set(found.columns) == {*search_schemas()["selection"].columns, "width"}
    pick = found.iloc[0]
    assert (pick.label, pick.width, pick.seeds, pick.min_clean_accuracy) == ("W 16", 16, 2, 0.9)
    assert pick.relative_robustness == pytest.approx(-0.36)
    assert pick.clean_accuracy_std == pytest.approx(0.02 / 2**0.5)
    pd.testing.assert_frame_equal(trials, before)


def test_an_ineligible_baseline_has_no_row_but_still_sets_z():
    trials = table(
        ("baseline", "b", "completed", 0.9, 0.2),
        ("noise", "unconfirmed", "completed", 0.9, 0.8),
        ("noise", "confirmed", "completed", 0.9, 0.5),
        eligible=[False, False, True],
    )
    found = select(trials)
    assert list(found["config_id"]) == ["confirmed"]
    assert found["min_clean_accuracy"][0] == pytest.approx(0.895)


def test_pgd_metric_ranks_by_pgd_accuracy():
    rows = [("at", name, "completed", 0.9, noisy) for name, noisy in (("a", 0.8), ("b", 0.1), ("c", 0.9))]
    assert list(select(table(*rows, pgd_accuracy=[0.2, 0.4, None]), 0.5, "pgd")["config_id"]) == ["b"]


def test_each_run_has_its_own_z_and_overall_pick():
    rows = [("baseline", "b", "completed", 0.9, 0.2), ("noise", "n", "completed", 0.85, 0.6)]
    second = table(*rows, run="second", clean_accuracy=[0.85, 0.85])
    found = select(pd.concat([table(*rows, run="first"), second]))
    assert found.loc[found["overall"], ["run", "config_id"]].values.tolist() == [
        ["first", "b"],
        ["second", "n"],
    ]


@pytest.mark.parametrize("rows", [[], [("baseline", "b", "failed", None, None)]])
def test_untyped_columns_without_scores_give_an_empty_table(rows):
    assert select(pd.DataFrame(rows, columns=COLUMNS), metric="pgd").empty


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"min_clean_accuracy": "120%"}, "'120%' should be an accuracy"),
        ({"min_clean_accuracy": float("nan")}, "should be an accuracy"),
        ({"metric": "best"}, "absolute, relative, pgd, corruptions, shifted"),
        ({"metric": "pgd"}, "selection.metric=pgd"),
        ({"trials": table(("a", None, "completed", 0.9, 0.5))}, "config_id should have a value"),
        ({"trials": "runs/a"}, "should be a DataFrame"),
        ({"trials": table().drop(columns="status")}, "no column status"),
        ({"trials": table(("a", "b", "completed", 96.5, 50.0))}, "fractions from 0 to 1"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(InputError, match=message):
        select(**{"trials": table(("a", "b", "completed", 0.9, 0.5))} | change)
