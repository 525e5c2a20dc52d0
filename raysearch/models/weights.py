"""A user's weights file, read without running any of it, and put into a network."""

import io
import zipfile
from collections import Counter, OrderedDict
from collections.abc import Iterator
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from raysearch.errors import InputError
from raysearch.store.folder import read_file

StateDict = dict[str, Tensor]
WRAPPERS = {"state_dict", "model_state_dict", "model", "module", "net", "network", "body"}
"""What usually precedes a network's own keys. Where two sets of weights fit, the one under these is taken."""
MAX_DEPTH = 8
"""Dicts that are nested deeper are not searched."""
KEYS_SHOWN = 3
RESAVE = "Save the network's weights alone, with torch.save(model.state_dict(), FILE)"


class _Ignored:
    """Stands in for a class or function that a checkpoint names, such as that of its hyperparameters."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


class _PlainDict:
    """Stands in for a subclass of dict, since torch fills only dicts that it knows."""

    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()


def read_weights_file(path: str) -> StateDict:
    """Every tensor in the file, under the keys that lead to it, joined with dots."""
    content = read_file(path)
    try:
        saved = safetensors.torch.load(content) if path.lower().endswith(".safetensors") else _load(content)
    except Exception as error:
        raise InputError(
            f"{path} cannot be read as weights ({type(error).__name__}). If it is cut short, copy it again. "
            f"If it is a whole model, it is not loaded. {RESAVE}."
        ) from error
    if not (tensors := dict(_tensors(saved, "", MAX_DEPTH))):
        raise InputError(
            f"{path} holds no state dict. A whole pickled model is not loaded: that runs its code. {RESAVE}."
        )
    return tensors


def _load(content: bytes) -> Any:
    is_archive = zipfile.is_zipfile(io.BytesIO(content))  # Files from before torch 1.6 are not.
    names = torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(content)) if is_archive else []
    stand_ins: list[Any] = [
        (_PlainDict if name.lower().endswith("dict") else _Ignored, name) for name in names
    ]
    with torch.serialization.safe_globals(stand_ins):
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)


def _tensors(saved: object, prefix: str, depth: int) -> Iterator[tuple[str, Tensor]]:
    for key, value in saved.items() if isinstance(saved, dict) and depth else ():
        name = f"{prefix}{key}".replace("_orig_mod.", "")  # torch.compile adds this.
        yield from [(name, value)] if isinstance(value, Tensor) else _tensors(value, f"{name}.", depth - 1)


def load_weights(network: nn.Module, saved: StateDict, path: str) -> None:
    """Strictly: each of the network's tensors must be there, and no other beside them."""
    own = network.state_dict()
    prefix = _prefix(list(own), saved, path)
    given = {key.removeprefix(prefix): value for key, value in saved.items() if key.startswith(prefix)}
    problems = {
        "Missing": [key for key in own if key not in given and not key.endswith("num_batches_tracked")],
        "Not in the network": [key for key in given if key not in own],
        "Of another shape": [
            f"{key} is {list(given[key].shape)} and should be {list(own[key].shape)}"
            for key in own
            if key in given and not nn.parameter.is_lazy(own[key]) and given[key].shape != own[key].shape
        ],
    }
    if found := " ".join(f"{what}: {_some(keys)}." for what, keys in problems.items() if keys):
        advice = "Name the architecture that it was saved from, and give data with the same classes."
        raise InputError(f"{path} does not fit the network. {found} {advice}")
    network.load_state_dict(own | given)


def _prefix(own: list[str], saved: StateDict, path: str) -> str:
    """What precedes the most of the network's keys in the file."""
    wanted, counts = set(own), Counter[str]()
    for key in saved:
        starts = [0, *(at + 1 for at, letter in enumerate(key) if letter == ".")]
        counts.update(key[:start] for start in starts if key[start:] in wanted)
    most = max(counts.values(), default=0)
    fitting = [prefix for prefix, count in counts.items() if count == most] or [""]
    usual = [prefix for prefix in fitting if set(prefix.split(".")[:-1]) <= WRAPPERS]
    if len(usual or fitting) > 1 and most == len(own):
        raise InputError(f"{path} holds several such networks, under {_some(usual or fitting)} {RESAVE}.")
    return (usual or fitting)[0]


def _some(keys: list[str]) -> str:
    more = f" and {len(keys) - KEYS_SHOWN:,} more" if len(keys) > KEYS_SHOWN else ""
    return ", ".join(keys[:KEYS_SHOWN]) + more
