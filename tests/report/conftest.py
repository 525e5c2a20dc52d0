import pytest

from benchmarks.report import simulate
from raysearch.spec import load_spec

SPACE = {
    "data": {"source": "cifar10"},
    "families": {
        "noise": {"augment": [{"patch_gaussian": {"width": [8, 16, 24], "sigma": [0.3, 1.0]}}]},
        "bass": {"augment": [{"bass": {"tau": ["e", 400], "gamma": [0.25, 0.75]}}]},
    },
    "selection": {"min_clean_accuracy": "baseline - 2%", "metric": "relative", "sigmas": [0.2, 0.5]},
    "final": {"attacks": [{"name": "autoattack", "eps": "1/255"}]},
}


@pytest.fixture(scope="session")
def space():
    return SPACE


@pytest.fixture(scope="session")
def simulated():
    """Makes the arguments of `write_up` for SPACE, with `--set` assignments and whole keys replaced."""

    def make(*overrides, keys=None, **options):
        return simulate(load_spec(SPACE | (keys or {}), overrides), **options)

    return make
