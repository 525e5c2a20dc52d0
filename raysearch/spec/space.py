"""A family's space: the configuration at each point of its axes."""

import copy
import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from raysearch.spec.axes import Axis, find_axes
from raysearch.spec.configuration import Cell, Configuration, show
from raysearch.spec.problems import KeyPath, SpecError, explain
from raysearch.spec.recipe import MODEL_SOURCES, Model, Train, names_files
from raysearch.upgrade import Defaults

BASED_ON = "based_on"
RANK = "rank"
MAX_CORNERS = 512
"""Of more combinations than this, a fixed sample is tried. It holds nearly every pair of values."""


class Space:
    """The configurations of one family. A point is one value for each axis."""

    def __init__(
        self,
        family: str,
        template: dict[str, Any],
        model: Model,
        train: dict[str, Any],
        defaults: Defaults,
        default_rate: Callable[[Model, Train], float],
        base: "Space | None" = None,
    ) -> None:
        """`template` is the family as written. It overrides the shared `model` and `train`.

        With the `base` that it is `based_on`, it overrides those of the base's pick. The base's first point
        stands for that, except in the space that `following` gives.
        """
        self.family = family
        self.base = base
        self._defaults = defaults
        self._root: KeyPath = ("families", family)
        self._default_rate = default_rate
        self.rank: int = template.get(RANK, 1)
        """1 builds on the base's pick, 2 on what it would pick without that, and so on."""
        if RANK in template and (base is None or type(self.rank) is not int or self.rank < 1):
            advice = "should be a whole number from 1, in a family that is `based_on` another"
            raise SpecError((*self._root, RANK), advice, self.rank)
        self._template = {key: value for key, value in template.items() if key not in (BASED_ON, RANK)}
        if base:
            model, train = base._inheritance(base._first_point)
        self._shared_model = model
        self._shared_train = train
        self.axes = find_axes(self._template, self._root)
        self._first_point: list[Any] = [axis.examples[0] for axis in self.axes]

    def following(self, base: "Space", point: Sequence[Any]) -> "Space":
        """This family if the one that it is `based_on` picks this point."""
        space = copy.copy(self)
        space._shared_model, space._shared_train = base._inheritance(point)
        return space

    @property
    def inherited(self) -> tuple[Train, Model]:
        """What this family's own settings override."""
        return Train.model_validate(self._shared_train), self._shared_model

    def _inheritance(self, point: Sequence[Any]) -> tuple[Model, dict[str, Any]]:
        """The `model` and `train` that a family which is based on this point starts from."""
        return self.at(point).model, self._document(point)["train"]

    def _under_each_base(self) -> list["Space"]:
        """This family under each example of its base's, as far as their models and recipes differ."""
        if self.base is None:
            return [self]
        distinct = {}
        for base in self.base._under_each_base():
            for point in base.example_points():
                space = self.following(base, point)
                distinct[space._shared_model, repr(space._shared_train)] = space
        return list(distinct.values())

    @property
    def size(self) -> float:
        """The number of points; infinite with a range of fractions."""
        sizes = [axis.size for axis in self.axes]
        return math.inf if math.inf in sizes else math.prod(sizes)

    def check(self) -> None:
        """Try every value of every axis, and learn which ranges are of whole numbers."""
        settings = self.at(self._first_point).settings
        self.axes = tuple(
            replace(axis, whole=axis.whole and type(settings.get(axis.column)) is int) for axis in self.axes
        )
        settings_in_effect: set[str] = set()
        for example in self.examples():
            settings_in_effect.update(example.adaptation.settings or Train.model_fields)
        for axis in self.axes:
            group, *inside = axis.path[len(self._root) :]
            if group == "train" and inside and inside[0] not in settings_in_effect:
                advice = "does nothing with a frozen backbone; remove it, or set `train.freeze: none`"
                raise SpecError(axis.path, advice)

    def check_combinations(self) -> None:
        """Refuse values that are valid alone but not together. Such limits bite first at the extremes."""
        if len(self.axes) < 2:
            return
        for corner in self._corners():
            if self._problem_at(corner):
                raise self._explain_problem(list(corner))

    def _corners(self) -> Iterable[Sequence[Any]]:
        extremes = [axis.extremes for axis in self.axes]
        if math.prod(map(len, extremes)) <= MAX_CORNERS:
            return itertools.product(*extremes)
        generator = random.Random(0)
        return ([generator.choice(values) for values in extremes] for _ in range(MAX_CORNERS))

    def _explain_problem(self, point: list[Any]) -> SpecError:
        """Name only the axes without which the point would be valid."""
        conflicting = []
        for index, axis in enumerate(self.axes):
            with_first_value = [*point[:index], self._first_point[index], *point[index + 1 :]]
            if self._problem_at(with_first_value):
                point = with_first_value
            else:
                conflicting.append((axis, point[index]))
        *others, (last_axis, last_value) = conflicting
        other_settings = " and ".join(f"{axis.path[-1]} = {show(value)}" for axis, value in others)
        advice = f"does not go with {other_settings}: {self._problem_at(point)}"
        return SpecError(last_axis.path, advice, last_value)

    def _problem_at(self, point: Sequence[Any]) -> str | None:
        try:
            self.at(point)
        except SpecError as problem:
            return problem.advice
        return None

    def at(self, point: Sequence[Any]) -> Configuration:
        document = self._document(point)
        try:
            configuration = Configuration.model_validate(document, context=self._defaults)
        except ValidationError as error:
            raise explain(error, document, self._root) from None
        if "lr" in document["train"] or not configuration.adaptation.has_epochs:
            return configuration
        rate = self._default_rate(configuration.model, configuration.train)
        return configuration.model_copy(update={"train": configuration.train.with_default(lr=rate)})

    def _document(self, point: Sequence[Any]) -> dict[str, Any]:
        """The family as it is written, with one value on each axis and the shared settings filled in."""
        document = self._template
        for axis, value in zip(self.axes, point, strict=True):
            document = _with_value(document, axis.path[len(self._root) :], value)
        model = document.get("model")
        if names_files(model):
            advice = "only the shared `model` can come from files; give a name or module:function here"
            raise SpecError((*self._root, "model"), advice, model)
        return document | {
            "model": family_model(model, self._shared_model),
            "train": _merged(self._shared_train, document.get("train") or {}),
        }

    def varied(self, axis: Axis, value: Any) -> Configuration:
        """The first point, with another value on one axis."""
        return self.at(self._first_but(axis, value))

    def _first_but(self, axis: Axis, value: Any) -> list[Any]:
        point = list(self._first_point)
        for index, other in enumerate(self.axes):
            if other.path == axis.path:
                point[index] = value
        return point

    def example_points(self) -> list[tuple[Any, ...]]:
        """The first point, and then one for each further value of each axis."""
        points = [tuple(self._first_point)]
        for axis in self.axes:
            points += [tuple(self._first_but(axis, value)) for value in axis.examples[1:]]
        return points

    def examples(self) -> list[Configuration]:
        """A few configurations that between them hold every value of every axis, and every model."""
        return [space.at(point) for space in self._under_each_base() for point in space.example_points()]

    def accepts(self, axis: Axis, value: Any) -> bool:
        try:
            self.varied(axis, value)
        except SpecError:
            return False
        return True

    def points(self) -> Iterator[tuple[Any, ...]]:
        return itertools.product(*(axis.examples for axis in self.axes))

    def candidates(self, settings: Mapping[str, Cell]) -> Iterator[tuple[Any, ...]]:
        """The points that may stand for a recorded configuration. Comparing ids tells which one does."""
        return itertools.product(*(axis.values_for(settings.get(axis.column)) for axis in self.axes))


def family_model(given: Any, shared: Model) -> Any:
    """What a family's `model` stands for, before it is checked.

    Another network replaces the shared model. Settings alone, such as `pretrained`, change that model.
    """
    if given is None:
        return shared
    if isinstance(given, dict) and given.keys().isdisjoint(MODEL_SOURCES):
        shared_settings = shared.model_dump(exclude_defaults=True) | {"pretrained": shared.pretrained}
        return _merged(shared_settings, given)
    return given


def _with_value(node: Any, path: KeyPath, value: Any) -> Any:
    if not path:
        return value
    changed = node.copy()
    changed[path[0]] = _with_value(node[path[0]], path[1:], value)
    return changed


def _merged(base: Any, override: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(override, dict)):
        return override
    return base | {name: _merged(base.get(name), value) for name, value in override.items()}
