"""Put a user's weights into a network, as the trainer that saved them would load them."""

import os
import re
from collections import Counter, OrderedDict
from collections.abc import Iterator

import numpy as np
from torch import nn

from raysearch.errors import InputError
from raysearch.models.checkpoint import RESAVE, StateDict, read_checkpoint
from raysearch.models.hub import with_current_keys
from raysearch.spec.recipe import Model

WRAPPERS = {"state_dict", "model_state_dict", "model", "module", "net", "network", "body"}
"""What usually precedes a network's own keys. Where two sets of weights fit, the one under these is taken."""
AVERAGES = ("state_dict_ema", "model_ema")
"""Where timm's `load_state_dict` looks first, for the moving average (EMA) of the weights."""
BYSTANDER = re.compile(
    r"(^|[._])(total_ops|total_params|n_averaged|num_batches_tracked|loss(es)?|criteri(on|a)|metrics?"
    r"|acc(uracy)?|(class|pos)_weights?|ema|aux\d?|auxlogits)([._]|$)",
    re.IGNORECASE,
)
"""The keys of profilers, losses, metrics and averages, which take no part in a network's answers."""
IMAGENET_MEAN = (0.485, 0.456, 0.406)
KEYS_SHOWN = 3


def read_weights_file(path: str) -> StateDict:
    """The file's tensors, under the keys that lead to them. Of a timm checkpoint, only the averaged ones."""
    tensors = read_checkpoint(path)
    average = _average_in(tensors)
    return _under(f"{average}.", tensors) if average else tensors


def _average_in(tensors: StateDict) -> str | None:
    """One that lacks the buffers cannot stand alone."""
    needed = max(len(_under(f"{key}.", tensors)) for key in ("state_dict", "model"))
    return next((key for key in AVERAGES if len(_under(f"{key}.", tensors)) >= max(needed, 1)), None)


def _under(prefix: str, tensors: StateDict) -> StateDict:
    return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}


def transforms_input(model: Model) -> bool:
    """torchvision's `transform_input`, which no state dict records.

    Its pretrained GoogLeNet and Inception have it, and so has whatever was fine-tuned from them. It undoes
    ImageNet's normalisation, so a model with any other cannot have used it.
    """
    is_usual = not model.mean or (len(model.mean) == 3 and np.allclose(model.mean, IMAGENET_MEAN))
    return model.pretrained or bool(model.weights and is_usual)


def loading_notes(model: Model) -> Iterator[str]:
    """The choices that loading makes, where the file leaves one open."""
    if not model.weights:
        return
    name = os.path.basename(model.weights)
    tensors = read_checkpoint(model.weights)
    others = {found[0] for key in tensors if (found := re.match(r"(.*?[._])?ema(_[^.]*)?(?=\.)", key))}
    if average := _average_in(tensors):
        yield f"{name} has averaged (EMA) weights under `{average}`. Those are used, as timm would use them."
    elif others and not all(key.startswith(tuple(others)) for key in tensors) and len(others) == 1:
        yield (
            f"{name} also has weights under `{others.pop()}`, which may be an average (EMA). Where both fit, "
            "the plain ones are used. To use the others, save them alone."
        )
    if model.torchvision in ("googlenet", "inception_v3") and transforms_input(model):
        yield (
            f"{name} is taken to be fine-tuned from torchvision's weights, and so gets transform_input=True. "
            "If it was trained without, build it in a `module:function` of your own."
        )


def load_weights(network: nn.Module, saved: StateDict, path: str) -> None:
    """Each of the network's tensors must be there, and no other that could change its answers."""
    expected = network.state_dict()
    given = _under(_prefix(list(expected), saved, path), saved)
    given = with_current_keys(network, given)
    # DenseNet's first checkpoints have `norm.1` for `norm1`.
    given = {re.sub(r"(denselayer\d+\.\w+)\.([12]\.)", r"\1\2", key): value for key, value in given.items()}
    misshapen = [
        key
        for key, tensor in expected.items()
        if key in given and not nn.parameter.is_lazy(tensor) and given[key].shape != tensor.shape
    ]
    missing, extra = _load(network, given | {key: expected[key] for key in misshapen}, path)
    if not (missing or extra or misshapen):
        return

    shapes = [
        f"{key} is {list(given[key].shape)} and should be {list(expected[key].shape)}" for key in misshapen
    ]
    problems = {"Missing": missing, "Not in the network": extra, "Of another shape": shapes}
    found = " ".join(f"{problem}: {_some(keys)}." for problem, keys in problems.items() if keys)
    if missing or extra or any(expected[key].shape[1:] != given[key].shape[1:] for key in misshapen):
        advice = "Name the architecture that it was saved from, and give data of the same kind."
    else:
        advice = "Only the number of outputs differs, so give data with the same classes."
    raise InputError(f"{path} does not fit the network. {found} {advice}")


def _load(network: nn.Module, given: StateDict, path: str) -> tuple[list[str], list[str]]:
    """The keys that are missing, and those that are left over, once the layers have renamed older ones."""
    expected = network.state_dict()
    absent = [key for key in expected if key not in given]
    state: OrderedDict[str, object] = OrderedDict(given)
    # A layer renames its keys only if it is told that they are of an earlier version.
    older = {key[: dot.start()] for key in absent for dot in re.finditer(r"\.", key)}
    versions = getattr(expected, "_metadata", {})
    state._metadata = versions | {name: {"version": 1} for name in older}  # type: ignore[attr-defined]
    try:
        missing, extra = network.load_state_dict(state, strict=False)
    except RuntimeError as error:
        raise InputError(f"{path} does not fit the network: {' '.join(str(error).split())[:300]}") from error

    # safetensors keeps one name of a tensor that has two.
    tensors = network.state_dict(keep_vars=True)
    loaded = {id(tensor) for key, tensor in tensors.items() if key not in missing}
    missing = [key for key in missing if id(tensors.get(key)) not in loaded]
    missing = [key for key in missing if not key.endswith("num_batches_tracked")]
    # Older versions saved buffers that are now computed.
    computed = dict(network.named_buffers())
    extra = [key for key in extra if key not in computed and not _is_bystander(key, network)]
    return missing, extra


def _is_bystander(key: str, network: nn.Module) -> bool:
    """Only the part of the key that leaves the network's own layers counts."""
    parts = key.split(".")
    while len(parts) > 1 and parts[0] in (children := dict(network.named_children())):
        network = children[parts.pop(0)]
    return bool(BYSTANDER.search(parts[0]) or parts[-1] in ("total_ops", "total_params"))


def _prefix(network_keys: list[str], saved: StateDict, path: str) -> str:
    """What precedes the most of the network's keys in the file."""
    wanted = set(network_keys)
    counts = Counter[str]()
    for key in saved:
        starts = [0, *(dot.end() for dot in re.finditer(r"\.", key))]
        counts.update(key[:start] for start in starts if key[start:] in wanted)
    most = max(counts.values(), default=0)
    fitting = [prefix for prefix, count in counts.items() if count == most] or [""]
    usual = [prefix for prefix in fitting if set(prefix.split(".")[:-1]) <= WRAPPERS]
    best = usual or fitting
    if len(best) > 1 and most == len(network_keys):
        raise InputError(f"{path} holds several such networks, under {_some(best)} {RESAVE}.")
    return best[0]


def _some(keys: list[str]) -> str:
    more = f" and {len(keys) - KEYS_SHOWN:,} more" if len(keys) > KEYS_SHOWN else ""
    return ", ".join(keys[:KEYS_SHOWN]) + more
