import pytest

from raysearch import InputError
from raysearch.pipeline.execution.resources import Capacity, Share, packed_fraction, request_for
from raysearch.spec.search import Resources


def capacity(*nodes, launchable=()):
    return Capacity({str(index): Share(*node) for index, node in enumerate(nodes)}, list(launchable))


@pytest.mark.parametrize(
    ("nodes", "settings", "trials", "request_", "slots"),
    [
        ([(8, 0)], {}, 20, (1, 0), 8),
        ([(8, 0)], {}, 2, (4, 0), 2),
        ([(4, 0), (16, 4)], {}, 20, (4, 1), 4),
        ([(192, 8)], {}, 20, (24, 1), 8),
        ([(64, 0)], {}, 2, (8, 0), 8),
        ([(16, 2)], {"gpu": 0.25}, 20, (2, 0.25), 8),
        ([(2, 1)], {"gpu": 0.25}, 20, (0.5, 0.25), 4),
        ([(16, 2)], {"gpu": 0.4}, 20, (3, 0.4), 4),
        ([(16, 2)], {"gpu": 0, "cpu": 4}, 20, (4, 0), 4),
    ],
)
def test_auto_fills_the_nodes(nodes, settings, trials, request_, slots):
    request = request_for(Resources(**settings), capacity(*nodes), trials)
    assert (request, capacity(*nodes).slots(request)) == (Share(*request_), slots)


def test_a_request_must_fit_one_node_that_is_there_or_can_be_launched():
    with pytest.raises(InputError, match=r"asks for 6 CPU.*2 × \(4 CPU\)"):
        request_for(Resources(cpu=6), capacity((4, 0), (4, 0)), 9)
    empty = capacity((0, 0), launchable=[Share(8, 1)])
    assert request_for(Resources(gpu=1), empty, 9) == Share(8, 1)
    with pytest.raises(InputError, match=r"autoscaling cluster, set `resources\.gpu`"):
        request_for(Resources(), empty, 9)


def test_packing_leaves_memory_to_spare():
    assert [packed_fraction(share) for share in (1.0, 0.41, 0.4, 0.25, 0.01)] == [1, 1, 0.5, 0.33, 0.25]


def test_a_trials_devices_may_span_nodes_but_must_all_be_there_and_whole():
    two_nodes = capacity((32, 4), (32, 4))
    assert request_for(Resources(), two_nodes, 9, devices=8) == Share(8, 1)
    assert request_for(Resources(), capacity((8, 0)), 2, devices=2) == Share(2, 0)
    assert request_for(Resources(gpu=1), capacity(launchable=[Share(8, 1)] * 2), 9, devices=2) == Share(8, 1)
    with pytest.raises(InputError, match=r"train\.devices is 16.* 8 of 8 CPU and 1 GPU"):
        request_for(Resources(), two_nodes, 9, devices=16)
    with pytest.raises(InputError, match="needs whole GPUs"):
        request_for(Resources(gpu=0.5), two_nodes, 9, devices=2)
