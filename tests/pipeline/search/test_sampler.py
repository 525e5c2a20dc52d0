import math

from raysearch.pipeline.search.sampler import Observation, suggest
from raysearch.spec import load_spec
from tests.support import TINY


def explore(axes, observe, count):
    family = {"noise": {"augment": [{"patch_gaussian": axes}]}}
    space = load_spec(TINY | {"families": family, "search": {"method": "optuna"}}).spaces["noise"]
    history = {}
    while len(history) < count:
        point = suggest(space.axes, list(history.items()), lambda point: point not in history)
        if point is None:
            break
        history[point] = observe(*point)
    return history


def test_it_gathers_at_the_edge_of_the_constraint():
    axes = {"width": {"low": 1, "high": 30}, "sigma": {"low": 0.05, "high": 2, "log": True}}
    found = explore(axes, lambda w, s: Observation(w / 30 + math.log(s), (w / 30 + math.log(s)) / 10), 14)
    assert all(type(width) is int and 0.05 <= sigma <= 2 for width, sigma in found)
    assert max(seen.robustness for seen in found.values() if seen.shortfall <= 0) > -0.1


def test_no_point_comes_twice_even_in_flight_or_after_divergence():
    axes = {"width": [9, 3, 6], "sigma": 1, "sample_width": [True, False]}
    outcomes = {3: None, 6: Observation(math.nan, math.nan), 9: Observation(0.5, -0.1)}
    assert len(explore(axes, lambda width, _: outcomes[width], 10)) == 6
