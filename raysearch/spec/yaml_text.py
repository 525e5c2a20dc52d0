"""YAML to plain values and back. Keys and names keep their spelling, and quotes keep a parameter text."""

import io
import itertools
import json
from collections.abc import Callable
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.representer import SafeRepresenter

from raysearch.errors import InputError
from raysearch.spec.odd_spaces import refuse_odd_spaces
from raysearch.spec.problems import KeyPath
from raysearch.spec.values import FUNCTION, Quoted, number_if_possible
from raysearch.upgrade import has_numbers_in_quotes

MAX_DEPTH = 20
MAX_VALUES = 50_000
TAG = "tag:yaml.org,2002:"
TEXT_TAGS = ("str", "timestamp", "value", "merge")
TYPED_TAGS = {"int": "a whole number", "float": "a number", "bool": "true or false", "null": "null"}
NAMES: tuple[KeyPath, ...] = (
    ("name",),
    ("code",),
    *(
        ("data", key)
        for key in ("source", "root", "group_by", "classes", "columns", "images", "splits", "shifted")
    ),
    *(("final", "corruptions", key) for key in ("source", "normalize_by")),
)
ALWAYS_SAVED = {
    "source",
    "root",
    "validation",
    "train_limit",
    "test_limit",
    "image_size",
    "group_by",
    "stream",
}
"""The keys of `data` that every version has written into a run's spec."""


def too_large(source: str) -> InputError:
    return InputError(f"{source} is over the limit of {MAX_DEPTH} levels or {MAX_VALUES:,} values.")


class YamlReader:
    """Reads one document. `source` names it in messages."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.lines: dict[KeyPath, int] = {}
        """The line of each key and list item that was read."""
        self._yaml = YAML(typ="safe", pure=True)
        self._count = itertools.count()

    def read_file(self, content: bytes) -> Any:
        values = self.read(content)
        if not quotes_decide(content, values):
            return unquoted(values)
        return values

    def read(self, content: bytes | str, path: KeyPath = ()) -> Any:
        """Built-in types, with aliases and merges expanded. `path` is where in a spec the value belongs."""
        try:
            values = self._parse(content, path)
        except InputError:
            refuse_odd_spaces(content, self.source)
            raise
        if not is_saved(values):  # A run writes names as they came, without quotes.
            refuse_odd_spaces(content, self.source)
        return values

    def _parse(self, content: bytes | str, path: KeyPath) -> Any:
        try:
            root = self._yaml.compose(content)
        except MarkedYAMLError as error:
            line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
            problem = str(error.problem).replace("'\\t'", "a tab (indent with spaces)")
            raise InputError(f"{self.source}{line}: not valid YAML: {problem[:200]}") from None
        except (AssertionError, KeyError):  # How ruamel refuses a version.
            raise InputError(f"{self.source}: `%YAML` should say 1.1 or 1.2. Remove that line.") from None
        except (YAMLError, ValueError, OverflowError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"{self.source}: not valid YAML in UTF-8: {cause}") from None
        except RecursionError:
            raise too_large(self.source) from None
        return None if root is None else self._value(root, path)

    def _value(self, node: Node, path: KeyPath) -> Any:
        if len(path) > MAX_DEPTH or next(self._count) > MAX_VALUES:
            raise too_large(self.source)
        if isinstance(node, ScalarNode):
            return self._scalar(node, path)
        if isinstance(node, SequenceNode):
            self.lines |= {(*path, index): item.start_mark.line + 1 for index, item in enumerate(node.value)}
            return [self._value(item, (*path, index)) for index, item in enumerate(node.value)]
        pairs = self._pairs(node, ())
        self.lines |= {(*path, name): key.start_mark.line + 1 for name, (key, _) in pairs.items()}
        return {name: self._value(item, (*path, name)) for name, (_, item) in pairs.items()}

    def _pairs(self, node: Node, merging: tuple[Node, ...]) -> dict[str, tuple[Node, Node]]:
        """A mapping's own keys and values, and then those that `<<` adds."""
        if not isinstance(node, MappingNode):
            raise self._mistake(node, "`<<` should be given a mapping, or a list of mappings")
        if node in merging:
            raise self._mistake(node, "this mapping merges itself")
        if len(merging) > MAX_DEPTH or (merging and next(self._count) > MAX_VALUES):
            raise too_large(self.source)
        pairs: dict[str, tuple[Node, Node]] = {}
        for key, item in node.value:
            if not isinstance(key, ScalarNode):
                raise self._mistake(key, "a key should be a name, not a list or a mapping")
            if (name := self._text(key)) in pairs:
                raise self._mistake(key, f"duplicate key `{name[:100]}`")
            pairs[name] = key, item
        if "<<" in pairs and pairs["<<"][0].tag == f"{TAG}merge":
            _, merged = pairs.pop("<<")
            for other in merged.value if isinstance(merged, SequenceNode) else [merged]:
                for name, pair in self._pairs(other, (*merging, node)).items():
                    if next(self._count) > MAX_VALUES:
                        raise too_large(self.source)
                    pairs.setdefault(name, pair)
        return pairs

    def _scalar(self, node: ScalarNode, path: KeyPath) -> Any:
        tag = str(node.tag).removeprefix(TAG)
        text = self._text(node)
        if tag in TEXT_TAGS or (tag in ("int", "float") and is_name(path)):
            is_marked = node.style or node.ctag.handle  # Quotes, a block, or `!!str`.
            return Quoted(text) if is_marked and is_parameter(path) else text
        if tag not in TYPED_TAGS:
            raise self._mistake(node, f"the tag `{tag[:100]}` has no meaning here")
        try:
            return self._yaml.constructor.construct_object(node)
        except (ValueError, LookupError, OverflowError):
            raise self._mistake(node, f"`{text[:40]}` cannot be read as {TYPED_TAGS[tag]}") from None

    def _text(self, node: ScalarNode) -> str:
        try:  # JSON escapes an emoji as two surrogates, which ruamel leaves apart.
            return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            raise self._mistake(node, "an escape stands for half a character") from None

    def _mistake(self, node: Node, problem: str) -> InputError:
        return InputError(f"{self.source}, line {node.start_mark.line + 1}: not valid YAML: {problem}.")


class _Representer(SafeRepresenter):
    def represent_quoted(self, text: Quoted) -> ScalarNode:
        return self.represent_scalar(f"{TAG}str", str(text), style='"')


_Representer.add_representer(Quoted, _Representer.represent_quoted)


def to_yaml(values: Any) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.default_flow_style = None
    yaml.width = 110
    yaml.representer.sort_base_mapping_type_on_output = False
    text = io.StringIO()
    yaml.dump(values, text)
    return text.getvalue()


def is_name(path: KeyPath) -> bool:
    """Whether this setting names a run, a file or a column, so that `007` is not 7."""
    return any(path[: len(name)] == name for name in NAMES)


def is_parameter(path: KeyPath) -> bool:
    """Whether this goes to a user's function or another library's transform, and so has no declared type."""
    if path[:1] != ("families",):
        return False
    return any(key == "transform" or FUNCTION.fullmatch(str(key)) for key in path[2:-1])


def is_saved(values: Any) -> bool:
    """Whether a run wrote this spec, which it does with every default."""
    if not isinstance(values, dict) or not isinstance(values.get("data"), dict):
        return False
    return values.keys() >= {"version", "code"} and values["data"].keys() >= ALWAYS_SAVED


def quotes_decide(content: bytes, values: Any) -> bool:
    """Whether quotes make a parameter text. Not in JSON, which can write `8/255` only in quotes."""
    if is_saved(values) and has_numbers_in_quotes(values):
        return False
    try:
        json.loads(content)
    except ValueError:
        return True
    return False


def unquoted(values: Any) -> Any:
    """A spec's values as if nothing had been quoted."""
    return _with_parameters(values, (), str)


def for_saving(families: dict[str, Any]) -> Any:
    """With each parameter that stands for a number as that number, so that YAML puts no quotes around it."""
    return _with_parameters(families, ("families",), number_if_possible)


def _with_parameters(node: Any, path: KeyPath, change: Callable[[str], Any]) -> Any:
    if isinstance(node, dict):
        return {key: _with_parameters(item, (*path, key), change) for key, item in node.items()}
    if isinstance(node, list):
        return [_with_parameters(item, (*path, index), change) for index, item in enumerate(node)]
    if isinstance(node, str) and is_parameter(path):
        return change(node)
    return node
