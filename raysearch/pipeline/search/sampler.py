"""Optuna's choice of the next configuration, given all that is known."""

import math
import random
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler

from raysearch.selection.rule import TOLERANCE
from raysearch.spec.axes import Axis
from raysearch.spec.identity import stream_seed
from raysearch.spec.values import is_share, read_number

Point = tuple[Any, ...]
STARTUP_TRIALS = 4


@dataclass(frozen=True)
class Observation:
    """Both are NaN for a configuration that diverged, failed or was pruned."""

    robustness: float
    shortfall: float
    """Z minus clean accuracy: the constraint, met at 0 and below."""


def default_sampler(seed: int) -> BaseSampler:
    return optuna.samplers.GPSampler(seed=seed, n_startup_trials=STARTUP_TRIALS)


def suggest(
    axes: Sequence[Axis],
    history: Sequence[tuple[Point, Observation | None]],
    is_new: Callable[[Point], bool],
    *,
    seed: int = 0,
    sampler: Callable[..., BaseSampler] = default_sampler,
) -> Point | None:
    """A point that `is_new`, or None if there is none to find. Points in flight have no observation.

    The study is built anew each time, so resuming, a larger budget and a new Z need no code of their own.
    """
    dimensions = {axis.key: _Dimension(axis) for axis in axes}
    space = {key: dimension.distribution for key, dimension in dimensions.items()}
    seed = stream_seed("guide", seed, len(history)) % 2**32
    worst = _worst([observation for _, observation in history if observation])
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        study = optuna.create_study(direction="maximize", sampler=sampler(seed=seed))
        for point, observation in history:
            values = dict(zip(dimensions, point, strict=True))
            study.enqueue_trial({key: dimensions[key].encode(value) for key, value in values.items()})
            trial = study.ask(space)
            if observation:
                if math.isnan(observation.robustness):
                    observation = worst
                trial.set_constraint("clean_accuracy", observation.shortfall - TOLERANCE)
                study.tell(trial, observation.robustness)
        wished = study.ask(space).params
    return _nearest_new(dimensions, wished, is_new, random.Random(seed))


def _worst(observations: list[Observation]) -> Observation:
    """What a configuration without scores counts as: the least robust so far, and short of Z."""
    scored = [seen for seen in observations if not math.isnan(seen.robustness)]
    robustness = min((seen.robustness for seen in scored), default=0)
    shortfall = max([0.01, *(seen.shortfall for seen in scored)])
    return Observation(robustness, shortfall)


def _nearest_new(
    dimensions: Mapping[str, "_Dimension"],
    params: dict[str, Any],
    is_new: Callable[[Point], bool],
    rng: random.Random,
) -> Point | None:
    """A wish that is already trained would teach nothing, so step away from it, further each time."""
    moved = params
    for attempt in range(2000):
        point = tuple(dimension.decode(moved[key]) for key, dimension in dimensions.items())
        if is_new(point):
            return point
        spread = 0.02 * (attempt + 1)
        moved = {key: dimension.nudge(params[key], spread, rng) for key, dimension in dimensions.items()}
    return None


class _Dimension:
    """An axis as Optuna sees it. A list of numbers is searched by rank, so that neighbours count as alike."""

    def __init__(self, axis: Axis) -> None:
        self.axis = axis
        self.choices = list(axis.choices or ())
        self.distribution: BaseDistribution
        if axis.range and axis.whole:
            self.distribution = IntDistribution(int(axis.range.low), int(axis.range.high), axis.range.log)
        elif axis.range:
            self.distribution = FloatDistribution(axis.range.low, axis.range.high, axis.range.log)
        elif all(type(choice) in (int, float) for choice in self.choices) or all(map(is_share, self.choices)):
            self.choices.sort(key=read_number)
            self.distribution = IntDistribution(0, len(self.choices) - 1)
        else:
            self.distribution = CategoricalDistribution(range(len(self.choices)))

    def encode(self, value: Any) -> Any:
        return value if self.axis.range else self.choices.index(value)

    def decode(self, param: Any) -> Any:
        if self.axis.range is None:
            return self.choices[param]
        if self.axis.whole:
            return param
        # Three digits: finer than any effect that a search can measure, and readable in a table.
        rounded = float(f"{param:.3g}")
        return min(max(rounded, self.axis.range.low), self.axis.range.high)

    def nudge(self, param: Any, spread: float, rng: random.Random) -> Any:
        """A random neighbour, about `spread` of the axis away."""
        scale = self.distribution
        if not isinstance(scale, IntDistribution | FloatDistribution):
            return rng.randrange(len(self.choices)) if rng.random() < spread else param
        deviation = min(spread, 0.5) * (scale.high - scale.low)
        moved = param + rng.gauss(0, deviation)
        moved = min(max(moved, scale.low), scale.high)
        return round(moved) if isinstance(scale, IntDistribution) else moved
