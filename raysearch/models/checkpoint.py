"""The tensors in a trainer's checkpoint, read without running any of it."""

import _compat_pickle
import io
import os
import pickle
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from raysearch.errors import InputError, first_line
from raysearch.store.user_files import read_file

StateDict = dict[str, Tensor]
MAX_DEPTH = 8
"""Dicts that are nested deeper are not searched."""
RESAVE = "Save the network's weights alone, with torch.save(model.state_dict(), FILE)"
CUT_SHORT = "If it is cut short, copy it again"
WHOLE_MODEL = f"It is a whole model, and loading one runs its code. {RESAVE}"
OTHER_FILES = {
    b"version https://git-lfs": "It is only Git LFS's pointer to the file. Fetch that with `git lfs pull`",
    b"<": "It is a web page, as a failed download leaves. Download it again",
    b"{": "It is JSON. Give the file with the weights, such as model.safetensors",
    b"\x89HDF": "It is HDF5, as Keras writes. Only PyTorch's weights are read",
    b"\x1f\x8b": "It is compressed with gzip. Unpack it first",
}
"""By how they start."""
GETATTR = "builtins.getattr"
"""How a pickle names a class within a class, or a method."""
OLD_FORMAT_PICKLES = 4
"""Before torch 1.6: a magic number, a version, facts about the system, and then the saved object."""


def read_checkpoint(path: str) -> StateDict:
    """Every tensor in the file, under the keys that lead to it, joined with dots."""
    if os.path.isdir(path):
        raise InputError(
            f"{path} is a folder. Give the weights file in it, or a folder that `save_pretrained` wrote as "
            "model: {transformers: FOLDER}."
        )
    content = read_file(path)
    try:
        return _read(content)
    except InputError as cause:
        raise InputError(f"{path} cannot be read as weights. {cause}.") from cause


def _read(content: bytes) -> StateDict:
    if content[8:10] == b'{"':  # After the length of its header.
        try:
            return dict(_tensors(safetensors.torch.load(content), "", 1))
        except Exception as error:
            raise InputError(f"{CUT_SHORT} ({first_line(error)})") from error
    if not content.startswith((b"PK", pickle.PROTO)):
        raise InputError(_what_else_it_is(content))
    survey = _Survey(content)
    try:
        with torch.serialization.safe_globals(survey.stand_ins()), warnings.catch_warnings(action="ignore"):
            saved = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True, encoding="latin1")
    except Exception as error:
        raise InputError(survey.cause_of(error)) from error
    tensors = dict(_tensors(saved, "", MAX_DEPTH))
    if survey.has_layers and not any(key.endswith("weight") for key in tensors):
        raise InputError(WHOLE_MODEL)
    if not tensors:
        raise InputError(f"It holds no state dict. {RESAVE}")
    return tensors


def _what_else_it_is(content: bytes) -> str:
    if not content:
        return f"It is empty. {CUT_SHORT}"
    for start, cause in OTHER_FILES.items():
        if content.lstrip().startswith(start):
            return cause
    return "Neither torch.save nor safetensors wrote it"


def _tensors(saved: object, prefix: str, depth: int) -> Iterator[tuple[str, Tensor]]:
    if not isinstance(saved, dict) or depth == 0:
        return
    for key, value in dict.items(saved):
        name = f"{prefix}{key}".replace("_orig_mod.", "")  # torch.compile adds this.
        if isinstance(value, Tensor):
            yield name, value
        else:
            yield from _tensors(value, f"{name}.", depth - 1)


class _Ignored(list[object]):
    """Stands in for a class or function that a checkpoint names, such as that of its configuration."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *arguments: object, **keywords: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


class _PlainDict:
    """Stands in for a subclass of dict, since torch fills only dicts that it knows."""

    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()


class _DryRun(pickle.Unpickler):
    """Notes each name that a pickle uses, and whether it is a dict's. It imports none, so nothing can run."""

    def __init__(self, stream: io.BytesIO, is_dict: dict[str, bool]) -> None:
        super().__init__(stream, encoding="latin1")
        self._is_dict = is_dict

    def find_class(self, module: str, name: str) -> Any:
        # Protocol 2 writes Python 2's names, and torch asks for today's.
        today = _compat_pickle.IMPORT_MAPPING.get(module, module), name
        names = {f"{module}.{name}", ".".join(_compat_pickle.NAME_MAPPING.get((module, name), today))}
        is_dict = self._is_dict
        for full_name in names:
            is_dict.setdefault(full_name, False)

        class Recorder(_Ignored):
            def __setitem__(self, key: Any, value: Any) -> None:
                is_dict.update(dict.fromkeys(names, True))

        if GETATTR in names:
            return lambda *_: Recorder
        return Recorder

    def persistent_load(self, storage: Any) -> Any:
        """The old format keeps a layer's class in this way too."""
        return storage[1] if storage[0] == "module" else None


class _Survey:
    """What a checkpoint holds besides tensors, in either of torch's formats."""

    def __init__(self, content: bytes) -> None:
        self._is_dict: dict[str, bool] = {}
        is_archive = content.startswith(b"PK")
        try:
            pickled = _pickle_in(content) if is_archive else content
            self._protocol = pickled[1]
            stream = io.BytesIO(pickled)
            for _ in range(1 if is_archive else OLD_FORMAT_PICKLES):
                _DryRun(stream, self._is_dict).load()
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{CUT_SHORT} ({first_line(error)}). If it is whole: {RESAVE}") from error

    @property
    def has_layers(self) -> bool:
        return any(
            name.startswith(("torch.nn.modules.conv", "torch.nn.modules.linear")) for name in self._is_dict
        )

    def stand_ins(self) -> list[Any]:
        """torch's own names for tensors go before these."""
        kinds: dict[str, Any] = {
            name: _PlainDict if is_dict else _Ignored for name, is_dict in self._is_dict.items()
        }
        inner = kinds.get(GETATTR, _Ignored)
        kinds |= {GETATTR: lambda *_: inner, f"{GETATTR}.result": inner}  # torch calls only what is listed.
        return [(kind, name) for name, kind in kinds.items()]

    def cause_of(self, error: Exception) -> str:
        if not isinstance(error, pickle.UnpicklingError):
            return f"{CUT_SHORT} ({first_line(error)})"
        if self.has_layers:
            return WHOLE_MODEL
        if "persistent_load" in str(error):
            return f"It holds a module, such as a loss, which torch's old format cannot pass over. {RESAVE}"
        if self._protocol > 3:
            return f"It has pickle protocol {self._protocol}, which torch cannot read safely. {RESAVE}"
        return f"It holds an object that torch cannot read safely ({first_line(_innermost(error))}). {RESAVE}"


def _innermost(error: Exception) -> Exception:
    """torch wraps the reason in advice to load the file unsafely."""
    return error.__context__ if isinstance(error.__context__, Exception) else error


def _pickle_in(content: bytes) -> bytes:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        names = {name.partition("/")[2]: name for name in archive.namelist()}
        if "constants.pkl" in names:
            raise InputError(f"It is TorchScript. {WHOLE_MODEL}")
        if "archive_format" in names:
            raise InputError("It is an exported program. End its name in .pt2, and give it as the model")
        if "data.pkl" not in names:
            raise InputError("It is a zip archive that torch.save did not write. Unpack it first")
        return archive.read(names["data.pkl"])
