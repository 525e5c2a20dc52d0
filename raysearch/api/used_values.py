"""Which parts of its module's values a function reads, so that it can be saved without the others.

A function that reads `settings.DARKER` or `CONFIG["darker"]` needs that value, and not a token beside it.
"""

import dis
import inspect
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
MISSING = object()


class Step(NamedTuple):
    """`.name` or `["name"]`."""

    name: str
    is_key: bool


class UsedValues:
    """What all the functions that were shown to it read. They share values, so each gets the same part."""

    def __init__(self, is_saved: Callable[[Any], bool]) -> None:
        """`is_saved` says whether a module or a class is saved with the function, and not imported."""
        self._is_saved = is_saved
        self._steps: dict[int, set[Step]] = {}
        self._whole: set[int] = set()
        self._parts: dict[int, Any] = {}
        self.names: set[str] = set()
        """Every attribute's name and every string in the functions' code."""
        self.imports: set[str] = set()
        """The modules that the functions import when they are called."""

    @property
    def size(self) -> int:
        """It grows whenever something new is learnt."""
        return len(self.names) + len(self._whole) + sum(map(len, self._steps.values()))

    def learn(self, code: types.CodeType, values: Mapping[str, Any]) -> None:
        """`values` holds a function's globals and the contents of its closure, by name."""
        self.names.update(code.co_names, _strings(code.co_consts))
        instructions = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for position, instruction in enumerate(instructions):
            if instruction.opname == "IMPORT_NAME":
                self.imports.add(instruction.argval)
            if instruction.opname in LOADS and instruction.argval in values:
                self._follow(values[instruction.argval], _steps_from(instructions, position + 1))
        for constant in code.co_consts:
            if isinstance(constant, types.CodeType):
                self.learn(constant, values)

    def forget_parts(self) -> None:
        """Before each pickling, since more may have been learnt."""
        self._parts.clear()

    def part_of(self, value: Any) -> Any:
        """A stand-in that has only what is read of the value, or else the value itself."""
        if id(value) in self._whole or id(value) not in self._steps:
            return value
        if id(value) not in self._parts:
            steps = sorted(self._steps[id(value)])
            is_dict = steps[0].is_key
            part: Any = {} if is_dict else types.SimpleNamespace()
            self._parts[id(value)] = part  # Before its members, one of which may lead back to it.
            members = part if isinstance(part, dict) else vars(part)
            for step in steps:
                if (member := self._member(value, step)) is not MISSING:
                    members[step.name] = self.part_of(member)
        return self._parts[id(value)]

    def _follow(self, value: Any, steps: Iterator[Step]) -> None:
        for step in steps:
            member = self._member(value, step)
            is_absent_key = step.is_key and type(value) is dict
            if member is MISSING and not is_absent_key:
                break
            self._steps.setdefault(id(value), set()).add(step)
            value = member
        self._whole.add(id(value))

    def _member(self, value: Any, step: Step) -> Any:
        """What the step gives, or `MISSING` if that takes more than a look-up, as a method does."""
        if step.is_key:
            return value.get(step.name, MISSING) if type(value) is dict else MISSING
        if isinstance(value, types.ModuleType | type) and not self._is_saved(value):
            return MISSING
        if isinstance(value, types.ModuleType):
            return vars(value).get(step.name, MISSING)
        member = inspect.getattr_static(value, step.name, MISSING)
        is_field = isinstance(member, types.MemberDescriptorType) or step.name in _tuple_fields(value)
        if is_field and not step.name.startswith("__"):
            return getattr(value, step.name, MISSING)
        return MISSING if hasattr(type(member), "__get__") else member


def _tuple_fields(value: Any) -> tuple[str, ...]:
    return getattr(value, "_fields", ()) if isinstance(value, tuple) else ()


def _steps_from(instructions: list[dis.Instruction], position: int) -> Iterator[Step]:
    """The attributes and constant keys that are read one after another. Any other use ends them."""
    while True:
        following = instructions[position : position + 4]
        match [(step.opname, step.argval, step.argrepr) for step in following]:
            case [("LOAD_CONST", str(key), _), ("BINARY_SUBSCR", _, _) | ("BINARY_OP", _, "[]"), *_]:
                yield Step(key, is_key=True)
                position += 2
            case [("LOAD_ATTR" | "LOAD_METHOD", "get", _), ("LOAD_CONST", str(key), _), *rest] if _calls(
                rest
            ):
                yield Step(key, is_key=True)
                return
            case [("LOAD_ATTR" | "LOAD_METHOD", name, _), *_]:
                yield Step(name, is_key=False)
                position += 1
            case _:
                return


def _calls(following: list[tuple[str, Any, str]]) -> bool:
    """Whether the call of `get` comes now, or after a constant default."""
    match following:
        case [("PRECALL" | "CALL", 1, _), *_]:
            return True
        case [("LOAD_CONST" | "LOAD_SMALL_INT", _, _), ("PRECALL" | "CALL", 2, _)]:
            return True
    return False


def _strings(constants: tuple[Any, ...]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, tuple):
            yield from _strings(constant)
