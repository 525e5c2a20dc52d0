"""A family's space: its axes, and the configuration at each point."""

import copy
import itertools
import math
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from pydantic import ValidationError, model_validator

from raysearch.spec.augment import AUGMENTATIONS, Corrupt, OneOf, Patch
from raysearch.spec.configuration import Cell, Configuration, numbered, show
from raysearch.spec.problems import KeyPath, SpecError, dotted, explain
from raysearch.spec.recipe import MODEL_SOURCES, Model, Train, names_files
from raysearch.spec.values import Number, Settings, is_share, number_if_possible
from raysearch.upgrade import Defaults

LIST_SETTINGS = ("augment", OneOf.kind, "milestones")
"""Settings whose value is itself a list, so that only a list of lists is an axis."""
BASED_ON, RANK = "based_on", "rank"
MAX_MODELS = 1000
"""In one family. Each is built and timed before the search."""
MAX_CORNERS = 512
"""Of more combinations than this, a fixed sample is tried. It holds nearly every pair of values."""


class Range(Settings):
    """An axis from `low` to `high`, for guided search."""

    low: Number
    high: Number
    log: bool = False

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("should have low below high, and above 0 if log")
        return self


@dataclass(frozen=True)
class Axis:
    """A setting that a family varies, with its values or their range."""

    path: KeyPath
    """From the top of the spec."""
    column: str
    choices: tuple[Any, ...] | None = None
    range: Range | None = None
    whole: bool = False
    """Whether a range holds whole numbers only."""

    @property
    def key(self) -> str:
        return dotted(self.path)

    @property
    def examples(self) -> tuple[Any, ...]:
        """Every choice, or both ends of the range."""
        if self.range is None:
            return self.choices or ()
        return tuple(int(end) if self.whole else end for end in (self.range.low, self.range.high))

    @property
    def extremes(self) -> tuple[Any, ...]:
        """The lowest and highest of its numbers, and every other value."""
        numbers = [value for value in self.examples if type(value) in (int, float)]
        others = [value for value in self.examples if type(value) not in (int, float)]
        return (*sorted({min(numbers), max(numbers)} if numbers else ()), *others)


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
        self._shared_model, self._shared_train = base._inheritance(base._first) if base else (model, train)
        self.axes: tuple[Axis, ...] = tuple(_find_axes(self._template, self._root, "", Counter()))
        self._first: list[Any] = [axis.examples[0] for axis in self.axes]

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

    @property
    def _possibilities(self) -> list["Space"]:
        """This family under each example of its base's, as far as their models and recipes differ."""
        if self.base is None:
            return [self]
        spaces = (
            self.following(base, point)
            for base in self.base._possibilities
            for point in base.example_points()
        )
        return list({(each._shared_model, repr(each._shared_train)): each for each in spaces}.values())

    @property
    def size(self) -> float:
        """The number of points; infinite with a range of fractions."""
        spans = (a.range.high - a.range.low + 1 if a.range else len(a.examples) for a in self.axes)
        return math.inf if any(a.range and not a.whole for a in self.axes) else math.prod(spans)

    def check(self) -> None:
        """Try every value of every axis, and learn which ranges are of whole numbers."""
        settings = self.at(self._first).settings
        self.axes = tuple(
            replace(axis, whole=axis.whole and type(settings.get(axis.column)) is int) for axis in self.axes
        )
        adaptations = {example.adaptation for example in self.examples()}
        applying = {name for adaptation in adaptations for name in adaptation.settings or Train.model_fields}
        for axis in self.axes:
            if axis.path[2] == "train" and axis.path[3:4] and axis.path[3] not in applying:
                advice = "does nothing with a frozen backbone; remove it, or set `train.freeze: none`"
                raise SpecError(axis.path, advice)

    def check_combinations(self) -> None:
        """Refuse values that are valid alone but not together. Such limits bite first at the extremes."""
        values = [axis.extremes for axis in self.axes]
        corners: Iterable[Sequence[Any]] = itertools.product(*values)
        if math.prod(map(len, values)) > MAX_CORNERS:
            draw = random.Random(0)
            corners = (list(map(draw.choice, values)) for _ in range(MAX_CORNERS))
        for corner in corners if len(values) > 1 else ():
            if self._problem_at(corner):
                raise self._blame(list(corner))

    def _blame(self, point: list[Any]) -> SpecError:
        """Name only the axes without which the point would be valid."""
        culprits = []
        for index, axis in enumerate(self.axes):
            milder = [*point[:index], self._first[index], *point[index + 1 :]]
            if self._problem_at(milder):
                point = milder
            else:
                culprits.append((axis, point[index]))
        *others, (axis, value) = culprits
        company = " and ".join(f"{other.path[-1]} = {show(own)}" for other, own in others)
        return SpecError(axis.path, f"does not go with {company}: {self._problem_at(point)}", value)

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
        document = self._template
        for axis, value in zip(self.axes, point, strict=True):
            document = _with_value(document, axis.path[len(self._root) :], value)
        if names_files(model := document.get("model")):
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
        return [value if a.path == axis.path else x for a, x in zip(self.axes, self._first, strict=True)]

    def example_points(self) -> list[tuple[Any, ...]]:
        varied = [self._first_but(axis, value) for axis in self.axes for value in axis.examples[1:]]
        return list(map(tuple, [self._first, *varied]))

    def examples(self) -> list[Configuration]:
        """A few configurations that between them hold every value of every axis, and every model."""
        return [space.at(point) for space in self._possibilities for point in space.example_points()]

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
        options: list[Sequence[Any]] = []
        for axis in self.axes:
            cell = settings.get(axis.column)
            if axis.range:
                inside = isinstance(cell, int | float) and axis.range.low <= cell <= axis.range.high
                options.append([cell] if inside else [])
            else:
                numeric = all(type(choice) in (int, float) for choice in axis.examples)
                options.append([choice for choice in axis.examples if choice == cell or not numeric])
        return itertools.product(*options)


def family_model(given: Any, shared: Model) -> Any:
    """What a family's `model` stands for, before it is checked.

    Another network replaces the shared model. Settings alone, such as `pretrained`, change that model.
    """
    if given is None:
        return shared
    if isinstance(given, dict) and given.keys().isdisjoint(MODEL_SOURCES):
        return _merged(shared.model_dump(exclude_defaults=True) | {"pretrained": shared.pretrained}, given)
    return given


def model_choices(given: Any, path: KeyPath) -> list[Any]:
    """Each model that a family's `model` lists. A list inside one, such as of input sizes, multiplies it."""
    choices = []
    for model in given if isinstance(given, list) else [given]:
        if not isinstance(model, dict):
            choices.append(model)
            continue
        if isinstance(model.get("input_size"), dict):
            raise SpecError(path, "takes a list of input sizes and no range, since each size is timed first")
        lists = {
            key: own for key, own in model.items() if isinstance(own, list) and key not in ("mean", "std")
        }
        if not 0 < math.prod(map(len, lists.values())) <= MAX_MODELS - len(choices):
            raise SpecError(path, f"should come to between 1 and {MAX_MODELS:,} models")
        choices += [model | dict(zip(lists, own, strict=True)) for own in itertools.product(*lists.values())]
    return choices


def _find_axes(node: Any, path: KeyPath, column: str, seen: Counter[str]) -> Iterator[Axis]:
    """Walk a family as written. `column` is the table column that `node` would fill."""
    is_value_list = path[-1] in LIST_SETTINGS and len(path) > 2
    column = column if isinstance(path[-1], str) and path[-1] != OneOf.kind else "augment"
    is_nested = isinstance(node, list) and any(isinstance(item, list) for item in node)
    if path[2:] == ("model",) and (models := model_choices(node, path)) != [node]:
        node = models
    if path[-2:] in ((Corrupt.kind, "names"), (Corrupt.kind, "severities")) and not is_nested:
        return
    if isinstance(node, list) and is_value_list and not is_nested:
        for index, step in enumerate(node):
            for name, inside in (step if isinstance(step, dict) else {step: None}).items():
                prefix = numbered(str(name).rpartition(":")[2], seen)
                yield from _find_axes(inside, (*path, index, name), prefix, seen)
    elif isinstance(node, list):
        if not node:
            raise SpecError(path, "an empty list leaves the grid empty; give at least one value", node)
        values = [item if _is_width(path) and is_share(item) else number_if_possible(item) for item in node]
        choices = list({repr(choice): choice for choice in values}.values())
        is_whole_step = isinstance(path[-2], int)
        yield Axis(path, "augment" if is_whole_step else column, choices=tuple(choices))
    elif path[2:] == ("model",):
        return
    elif isinstance(node, dict) and {"low", "high"} & node.keys() and not isinstance(path[-2], int):
        if _is_width(path) and any(map(is_share, node.values())):
            raise SpecError(path, "a range of widths is in pixels; give shares as a list, such as [25%, 50%]")
        try:
            bounds = Range.model_validate(node)
        except ValidationError as error:
            raise explain(error, node, path) from None
        yield Axis(path, column, range=bounds, whole=bounds.low.is_integer() and bounds.high.is_integer())
    elif isinstance(node, dict):
        for name, inside in node.items():
            yield from _find_axes(inside, (*path, name), f"{column}_{name}" if column else str(name), seen)


def _is_width(path: KeyPath) -> bool:
    """Whether this is a patch's width, where `100%` does not mean 1."""
    return path[-1] == "width" and issubclass(AUGMENTATIONS.get(str(path[-2]), object), Patch)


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
