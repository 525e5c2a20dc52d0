"""`.pt2` archives: read without running what they hold, and written without this machine's paths.

`torch.export.load` unpickles inputs, weights and constants, loads compiled libraries, evaluates shape
expressions and guards, imports the modules that a file names, and pastes its names into Python source.
So it is never given a stranger's archive, only a new one made of the parts that passed the checks here.
"""

import io
import json
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import torch
from torch.export import ExportedProgram

from raysearch.errors import InputError, first_line

MAX_BYTES = 16 * 2**30
"""Of an unpacked archive: four billion float32 weights."""
MAX_TEXT_BYTES = 256 * 2**20
"""Of a graph or an extra file. A ResNet-50's graph is under 1 MiB."""

GRAPH, SAMPLE_INPUTS = "models/model.json", "data/sample_inputs/model.pt"
HEADERS = ("archive_format", "archive_version", "byteorder", ".data/version")
TENSOR_TABLES = ("data/weights/model_weights_config.json", "data/constants/model_constants_config.json")

# What each text in the JSON may be, by its key. Under any other key it must be one word.
PATH = r"(?!(.*\.)?__\w+__(\.|$))[\w .:/@*+-]*"
STRING = r"[ !#-\[\]-~]*"  # Printable, without a double quote or a backslash.
PATTERNS = {
    **dict.fromkeys(("parameter_name", "buffer_name", "tensor_constant_name", "fqn"), PATH),
    **dict.fromkeys(("as_string", "as_strings", "torch_version"), STRING),
    "as_float": r"-?\w+",
    "as_floats": r"-?\w+",
    "path_name": r"(weight|tensor)_\d+",
    "type": r"\w+|builtins\.(tuple|list|dict)|collections\.(OrderedDict|namedtuple)",
    "context": r'[\w.]+|\[("[\w .-]*"|\d|, )*\]',
}
FUNCTIONS = (
    r"_operator\.(getitem|add|sub|mul|truediv|floordiv|mod|pow|neg|pos|eq|ne|lt|le|gt|ge|and_|or_)"
    r"|math\.(trunc|ceil|floor)|torch\.(sym_(int|float|ite|max|min|not|sum)|_?sym_sqrt)"
    r"|torch\.ops\.higher_order\.(cond|wrap_with_autocast|wrap_with_set_grad_enabled)"
)
OPERATOR = r"torch\.ops\.(aten|prims|torchvision)\.(?!from_file\.|_print\.)(\w+)\.(\w+)"
# Sympy evaluates every other quoted text, so only these two may hold one.
ATOM = r"Symbol\('[a-z]+\d+'(, [a-z_]+=(True|False))*\)|Float\('[-+.\de]+', precision=\d+\)"
TERM = (
    r"\b(Integer|Rational|Add|Mul|Pow|Mod|Max|Min|Abs|And|Or|Not|Equality|Unequality|Piecewise|ExprCondPair"
    r"|(Strict)?(Less|Greater)Than|(Floor|Ceil|Clean|IntTrue|FloatTrue)Div|(Floor|Ceil|Trunc|Round)ToInt"
    r"|(Trunc)?ToFloat|PythonMod|PowByNatural|FloatPow|OpaqueUnaryFn_sqrt|true|false)\b"
)


class _Untrusted(Exception):
    """What an archive holds that only its maker can vouch for."""


def load_program(archive: bytes, name: str, *, trusted: bool = False) -> ExportedProgram:
    """The program in an archive, called `name` in messages. Untrusted, it has no sample inputs or guards."""
    try:
        # Zipfile says what is wrong with a cut-off file; torch does not.
        with zipfile.ZipFile(io.BytesIO(archive)) as source:
            if trusted:
                return torch.export.load(io.BytesIO(archive))
            return torch.export.load(_packed(_safe_parts(source)))
    except _Untrusted as cause:
        raise InputError(
            f"{name} cannot be loaded safely: {cause}. "
            "If you trust whoever made it, pass --trust, or set `trusted: true` on the model."
        ) from None
    except Exception as error:
        raise InputError(f"{name} is not a torch.export file ({first_line(error)})") from error


def input_sizes(archive: bytes) -> list[int | None]:
    """The sides of the program's one input, with None for those that may vary. Empty if it is unreadable."""
    with suppress(Exception), zipfile.ZipFile(io.BytesIO(archive)) as source:  # Loading it says why.
        module = json.loads(_read(source, _entries(source)[GRAPH], MAX_TEXT_BYTES))["graph_module"]
        (given,) = (
            entry["user_input"] for entry in module["signature"]["input_specs"] if "user_input" in entry
        )
        sizes = module["graph"]["tensor_values"][given["arg"]["as_tensor"]["name"]]["sizes"]
        return [int(size["as_int"]) if "as_int" in size else None for size in sizes]
    return []


def extra_file(archive: bytes, name: str) -> bytes | None:
    with suppress(Exception), zipfile.ZipFile(io.BytesIO(archive)) as source:
        return _read(source, _entries(source)[f"extra/{name}"], MAX_TEXT_BYTES)
    return None


def program_bytes(program: ExportedProgram, extra_files: dict[str, str]) -> bytes:
    """What `torch.export.save` writes, less the nodes' notes that name source files."""
    saved = io.BytesIO()
    torch.export.save(program, saved, extra_files=extra_files)
    with zipfile.ZipFile(saved) as source:
        parts = {name: source.read(entry) for name, entry in _entries(source).items()}
    parts[GRAPH] = json.dumps(_parsed(parts[GRAPH], notes=("nn_module_stack", "torch_fn"))).encode()
    return _packed(parts.items()).getvalue()


def _safe_parts(source: zipfile.ZipFile) -> Iterator[tuple[str, bytes]]:
    """The checked graph and the raw tensors. Whatever else the archive holds is left behind."""
    entries = _entries(source)
    if "serialized_exported_program.json" in source.namelist() or "data/weights/model.pt" in entries:
        raise _Untrusted("its weights are pickled, as torch wrote them before 2.9")
    if GRAPH not in entries:
        raise ValueError("it holds no exported graph")
    if sum(entry.file_size for entry in entries.values()) > MAX_BYTES:
        raise _Untrusted(f"it unpacks to more than the limit of {MAX_BYTES // 2**30} GiB")

    raw = {name for name in HEADERS if name in entries}
    for name in TENSOR_TABLES:
        table = _parsed(_read(source, entries[name], MAX_TEXT_BYTES))
        for key, tensor in table["config"].items():
            if tensor["use_pickle"]:
                raise _Untrusted(f"{key[:80]!a} is a pickled object, not a plain tensor")
            raw.add(f"{name.rpartition('/')[0]}/{tensor['path_name']}")
        _check(table)
        yield name, json.dumps(table).encode()

    graph = _parsed(_read(source, entries[GRAPH], MAX_TEXT_BYTES)) | {"guards_code": []}
    _check(graph)
    yield GRAPH, json.dumps(graph).encode()
    yield SAMPLE_INPUTS, b""
    for name in sorted(raw):
        yield name, _read(source, entries[name], MAX_BYTES)


def _check(value: Any, key: str = "") -> None:
    """Refuse JSON with any text in it that is not known to be harmless under its key."""
    if key in ("in_spec", "out_spec"):
        _check(json.loads(value))
    elif isinstance(value, str) or key == "expr_str":
        if not _is_harmless(str(value), key):
            raise _Untrusted(f"its graph holds {str(value)[:80]!a}, which is not known to be harmless")
    elif isinstance(value, list):
        for item in value:
            _check(item, key)
    elif isinstance(value, dict):
        for inner_key, item in value.items():
            _check(inner_key, "fqn")
            _check(item, inner_key)


def _is_harmless(text: str, key: str) -> bool:
    if key == "expr_str":
        return _fits(r"[\d(), -]+", re.sub(f"{ATOM}|{TERM}", " ", text, flags=re.ASCII))
    if key not in ("target", "as_operator"):
        return _fits(PATTERNS.get(key, r"\w*"), text)
    operator = re.fullmatch(OPERATOR, text)
    if not operator:
        return _fits(FUNCTIONS, text)
    namespace, name, overload = operator.groups()
    # `torch.ops.aten` also serves TorchScript's built-ins, of which one writes files. They have no kernel.
    try:
        torch._C._dispatch_find_schema_or_throw(f"{namespace}::{name}", overload.removesuffix("default"))
    except RuntimeError:
        return False
    return True


def _fits(pattern: str, text: str) -> bool:
    return re.fullmatch(pattern, text, re.ASCII) is not None


def _parsed(content: bytes, notes: tuple[str, ...] = ()) -> Any:
    """JSON, with only the `notes` left of each node's metadata."""

    def pruned(entry: dict[str, Any]) -> dict[str, Any]:
        metadata = entry.get("metadata")
        # A tensor may be called `metadata` too, and its entry holds more than text.
        if isinstance(metadata, dict) and all(isinstance(text, str) for text in metadata.values()):
            entry["metadata"] = {key: metadata[key] for key in notes if key in metadata}
        return entry

    return json.loads(content, object_hook=pruned)


def _entries(source: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """By their names within the top folder, which torch names after the file."""
    return {entry.filename.partition("/")[2]: entry for entry in source.infolist()}


def _read(source: zipfile.ZipFile, entry: zipfile.ZipInfo, limit: int) -> bytes:
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # Others unpack without bound.
        raise ValueError("it is compressed in a way that torch does not read")
    if entry.file_size > limit:
        raise _Untrusted(f"{entry.filename[:80]!a} unpacks to more than the limit of {limit // 2**20} MiB")
    with source.open(entry) as file:
        return file.read(entry.file_size)


def _packed(parts: Iterable[tuple[str, bytes]]) -> io.BytesIO:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as target:
        for name, content in parts:
            target.writestr(zipfile.ZipInfo(f"archive/{name}"), content)
    packed.seek(0)
    return packed
