import pytest

from raysearch.evaluation.corruption_error import ALEXNET, corruption_errors, mean_errors
from raysearch.spec.corruptions import BENCHMARK

# Lopes et al.: ResNet-50 with Patch Gaussian, against AlexNet.
PUBLISHED = "623 633 624 751 898 782 783 806 739 566 592 714 736 743 722"


def test_the_worked_example():
    ces = [int(ce) / 1000 for ce in PUBLISHED.split()]
    errors = {name: ce * ALEXNET[name] for name, ce in zip(BENCHMARK, ces, strict=True)}
    means = mean_errors(corruption_errors(errors, ALEXNET))
    assert (round(means["mce"], 3), round(means["mce_without_noise"], 3)) == (0.714, 0.736)
    assert means["mce_noise"] == pytest.approx(sum(ces[:3]) / 3)


def test_a_divisor_without_errors_leaves_the_means_that_need_it_undefined():
    errors = dict.fromkeys(BENCHMARK, 0.2)
    means = mean_errors(corruption_errors(errors, errors | {"shot_noise": 0.0}))
    assert (means["mce"], means["mce_noise"], means["mce_without_noise"]) == (None, None, 1.0)
