"""A spec as plain data, before validation: read from YAML, changed by `--set`, with each key's origin."""

import datetime
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from raysearch.errors import InputError
from raysearch.spec.problems import KeyPath, dotted
from raysearch.spec.values import Quoted
from raysearch.spec.yaml_text import MAX_DEPTH, MAX_VALUES, YamlReader, too_large

MAX_BYTES = 256 * 1024
MAX_DIGITS = 100
NOT_UTF8 = re.compile("[\ud800-\udfff]")
FORM = "should be key.path=value, such as train.epochs=10"
AFTER_KEY = re.compile(r"\s*(=|\.(?=.*=))", re.DOTALL)


@dataclass
class Document:
    """A spec's plain values, with the line or the `--set` that gave each."""

    source: str
    values: dict[str, Any] = field(default_factory=dict)
    lines: dict[KeyPath, int] = field(default_factory=dict)
    overridden: list[KeyPath] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> "Document":
        try:
            with path.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise InputError(
                f"{path}: {error.strerror}. `raysearch init` lists spaces to start from."
            ) from None
        if len(content) > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES // 1024} KB, the limit for a search-space file.")
        reader = YamlReader(str(path))
        return cls.of(reader.read_file(content), str(path), reader.lines)

    @classmethod
    def of(cls, tree: Any, source: str, lines: dict[KeyPath, int] | None = None) -> "Document":
        if not isinstance(tree, Mapping):
            raise InputError(f"{source} should be a mapping with at least `data` and `families`.")
        document = cls(source, lines=lines or {})
        document.values = document._plain(tree, (), itertools.count())
        return document

    def override(self, assignment: str) -> None:
        """Apply `key.path=value`. A number in the path is a position in a list, from 0."""
        key, equals, _ = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set {assignment}: {FORM}")
        if NOT_UTF8.search(assignment):
            raise InputError(f"--set {assignment!a} is not UTF-8 text.")
        rest = assignment.lstrip()
        path: list[str | int] = []
        node: Any = self.values
        while True:
            step, separator, rest = _next_step(node, rest, assignment, tuple(path))
            if path == ["families"] and isinstance(node, dict) and node:
                _check_family(node, str(step), separator + rest, assignment)
            path.append(step)
            if separator == "=":
                break
            child = node.get(step) if isinstance(node, dict) else node[step]
            if not isinstance(child, dict | list):
                child = {}
                node[step] = child
            node = child
        self.overridden.append(tuple(path))
        value = YamlReader(f"--set {assignment}").read(rest, tuple(path))
        node[step] = self._plain(value, tuple(path), itertools.count())

    def is_overridden(self, path: KeyPath) -> bool:
        return any(path[: len(other)] == other for other in self.overridden)

    def origin(self, path: KeyPath) -> str:
        """Where a key was given: `--set`, or the file and line."""
        holds_override = any(overridden[: len(path)] == path for overridden in self.overridden)
        if self.is_overridden(path) or (holds_override and path not in self.lines):
            return "--set"
        while path:
            if path in self.lines:
                return f"{self.source}, line {self.lines[path]}"
            path = path[:-1]
        return self.source

    def _plain(self, node: Any, path: KeyPath, count: Iterator[int]) -> Any:
        """Copy into built-in types."""
        if len(path) > MAX_DEPTH or next(count) > MAX_VALUES:
            raise too_large(self.source)
        if isinstance(node, Mapping):
            if twins := [name for name, times in Counter(map(str, node)).items() if times > 1]:
                raise InputError(f"{self.origin(path)}: {dotted((*path, twins[0]))} is given twice.")
            if odd := [key for key in node if NOT_UTF8.search(str(key))]:
                raise InputError(f"{self.origin(path)}: the key {odd[0]!a} is not UTF-8 text.")
            return {str(key): self._plain(item, (*path, str(key)), count) for key, item in node.items()}
        if isinstance(node, list | tuple | range):
            return [self._plain(item, (*path, index), count) for index, item in enumerate(node)]
        if hasattr(node, "tolist"):
            return self._plain(node.tolist(), path, count)
        if node is None or isinstance(node, bool | Quoted):
            return node
        if isinstance(node, int) and abs(node) >= 10**MAX_DIGITS:
            raise InputError(f"{self.origin(path)}: {dotted(path)} is over the limit of {MAX_DIGITS} digits.")
        if isinstance(node, int):
            return int(node)
        if isinstance(node, float):
            return float(node)
        if isinstance(node, str | os.PathLike | datetime.date):
            return str(node)
        raise InputError(
            f"{self.origin(path)}: {dotted(path)} should be a plain number, text, list or mapping."
        )


def _next_step(node: Any, text: str, assignment: str, path: KeyPath) -> tuple[str | int, str, str]:
    """The next key of `text`, the `.` or `=` that ends it, and what is left.

    A key that `node` already has may itself hold either sign. Of several, the longest is meant.
    """
    known = sorted(node, key=len, reverse=True) if isinstance(node, dict) else []
    for key in known:
        if text.startswith(key) and (end := AFTER_KEY.match(text, len(key))):
            return key, end[1], text[end.end() :]
    found = re.match(r"([^.=]+)([.=])", text)
    if not found:
        raise InputError(f"--set {assignment}: {FORM}")
    key, separator = found.groups()
    rest = text[found.end() :]
    if separator == "=":
        key = key.rstrip()
    if not isinstance(node, list):
        return key, separator, rest
    if not key.isdecimal() or len(key) > MAX_DIGITS or int(key) >= len(node):
        advice = f"is a list of {len(node)}; give a position from 0, not `{key}`"
        raise InputError(f"--set {assignment}: `{dotted(path)}` {advice}.")
    return int(key), separator, rest


def _check_family(families: dict[str, Any], name: str, rest: str, assignment: str) -> None:
    """`--set` may add a family, but editing or removing one that is not there is a misspelling."""
    inside, _, value = rest.partition("=")
    if name not in families and (inside.count(".") > 1 or value.strip() in ("", "null", "~")):
        raise InputError(f"--set {assignment}: no family is `{name}`. There are: {', '.join(families)}.")


def parse(content: bytes | str, source: str) -> Any:
    """A whole file's values, without their lines."""
    return YamlReader(source).read_file(content.encode() if isinstance(content, str) else content)
