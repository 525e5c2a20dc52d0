"""The examples in the docstrings of the image functions that users call."""

import doctest

import pytest
import torch

from raysearch import analysis, attacks, augment, corruptions
from raysearch.augment.registry import FUNCTIONS

DOCUMENTED = [
    *(getattr(augment, name) for name in FUNCTIONS),
    corruptions.corrupt,
    attacks.autoattack,
    attacks.pgd,
    attacks.cw,
    analysis.analyze,
]


@pytest.mark.parametrize("function", DOCUMENTED, ids=lambda function: function.__name__)
def test_the_example_runs_as_printed(function):
    example = doctest.DocTestParser().get_doctest(function.__doc__, {}, function.__name__, None, None)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        result = doctest.DocTestRunner(verbose=False).run(example)
    assert result.attempted > 0 and result.failed == 0
