"""The settings that a family varies, and finding them in the family as it is written."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from pydantic import ValidationError, model_validator

from raysearch.spec.augment import AUGMENTATIONS, Corrupt, OneOf, Patch
from raysearch.spec.configuration import Cell, numbered
from raysearch.spec.problems import KeyPath, SpecError, dotted, explain
from raysearch.spec.values import Number, Settings, is_share, number_if_possible

LIST_SETTINGS = ("augment", OneOf.kind, "milestones")
"""Settings whose value is itself a list, so that only a list of lists is an axis."""
CORRUPT_LISTS = ((Corrupt.kind, "names"), (Corrupt.kind, "severities"))
"""The same, for the `corrupt` step."""
MAX_MODELS = 1000
"""In one family. Each is built and timed before the search."""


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
        if self.whole:
            return int(self.range.low), int(self.range.high)
        return self.range.low, self.range.high

    @property
    def size(self) -> float:
        """The number of values; infinite for a range of fractions."""
        if self.range is None:
            return len(self.examples)
        if self.whole:
            return self.range.high - self.range.low + 1
        return math.inf

    @property
    def extremes(self) -> tuple[Any, ...]:
        """The lowest and highest of its numbers, and every other value."""
        numbers = [value for value in self.examples if type(value) in (int, float)]
        others = [value for value in self.examples if type(value) not in (int, float)]
        if not numbers:
            return tuple(others)
        return (*sorted({min(numbers), max(numbers)}), *others)

    def values_for(self, cell: Cell) -> list[Any]:
        """Those that a recorded configuration may have had, given its cell in this axis's column."""
        if self.range:
            is_inside = isinstance(cell, int | float) and self.range.low <= cell <= self.range.high
            return [cell] if is_inside else []
        if all(type(choice) in (int, float) for choice in self.examples):
            return [choice for choice in self.examples if choice == cell]
        return list(self.examples)


def find_axes(family: dict[str, Any], path: KeyPath) -> tuple[Axis, ...]:
    """`path` is the family's own: `families` and its name."""
    return tuple(_axes_in(family, path, "", Counter()))


def _axes_in(node: Any, path: KeyPath, column: str, seen_steps: Counter[str]) -> Iterator[Axis]:
    """`column` is the table column that `node` would fill. `seen_steps` numbers a step that repeats."""
    key = path[-1]
    if not isinstance(key, str) or key == OneOf.kind:
        column = "augment"

    if path[2:] == ("model",):
        models = _model_choices(node, path)
        if models != [node]:
            yield _list_axis(models, path, column)
    elif isinstance(node, list) and any(isinstance(item, list) for item in node):
        yield _list_axis(node, path, column)
    elif path[-2:] in CORRUPT_LISTS:
        return
    elif isinstance(node, list) and key in LIST_SETTINGS and len(path) > 2:
        yield from _axes_in_steps(node, path, seen_steps)
    elif isinstance(node, list):
        yield _list_axis(node, path, column)
    elif isinstance(node, dict) and {"low", "high"} & node.keys() and not _is_whole_step(path):
        yield _range_axis(node, path, column)
    elif isinstance(node, dict):
        for name, inside in node.items():
            inner_column = f"{column}_{name}" if column else str(name)
            yield from _axes_in(inside, (*path, name), inner_column, seen_steps)


def _axes_in_steps(steps: list[Any], path: KeyPath, seen_steps: Counter[str]) -> Iterator[Axis]:
    for position, step in enumerate(steps):
        parameters_by_name = step if isinstance(step, dict) else {step: None}
        for name, parameters in parameters_by_name.items():
            title = str(name).rpartition(":")[2]
            column = numbered(title, seen_steps)
            yield from _axes_in(parameters, (*path, position, name), column, seen_steps)


def _list_axis(items: list[Any], path: KeyPath, column: str) -> Axis:
    if not items:
        raise SpecError(path, "an empty list leaves the grid empty; give at least one value", items)
    distinct = {}
    for item in items:
        stays_text = _is_width(path) and is_share(item)
        value = item if stays_text else number_if_possible(item)
        distinct[repr(value)] = value
    if _is_whole_step(path):
        column = "augment"
    return Axis(path, column, choices=tuple(distinct.values()))


def _range_axis(ends: dict[str, Any], path: KeyPath, column: str) -> Axis:
    if _is_width(path) and any(map(is_share, ends.values())):
        raise SpecError(path, "a range of widths is in pixels; give shares as a list, such as [25%, 50%]")
    try:
        bounds = Range.model_validate(ends)
    except ValidationError as error:
        raise explain(error, ends, path) from None
    return Axis(path, column, range=bounds, whole=bounds.low.is_integer() and bounds.high.is_integer())


def _model_choices(given: Any, path: KeyPath) -> list[Any]:
    """Each model that a family's `model` lists. A list inside one, such as of input sizes, multiplies it."""
    models = given if isinstance(given, list) else [given]
    choices = []
    for model in models:
        if not isinstance(model, dict):
            choices.append(model)
            continue
        if isinstance(model.get("input_size"), dict):
            raise SpecError(path, "takes a list of input sizes and no range, since each size is timed first")
        lists = {
            key: value
            for key, value in model.items()
            if isinstance(value, list) and key not in ("mean", "std")
        }
        combinations = math.prod(map(len, lists.values()))
        if not 0 < combinations <= MAX_MODELS - len(choices):
            raise SpecError(path, f"should come to between 1 and {MAX_MODELS:,} models")
        for values in itertools.product(*lists.values()):
            choices.append(model | dict(zip(lists, values, strict=True)))
    return choices


def _is_whole_step(path: KeyPath) -> bool:
    """Whether this key is a step's name, which holds all of its parameters."""
    return isinstance(path[-2], int)


def _is_width(path: KeyPath) -> bool:
    """Whether this is a patch's width, where `100%` does not mean 1."""
    return path[-1] == "width" and issubclass(AUGMENTATIONS.get(str(path[-2]), object), Patch)
