"""Networks and functions in memory, as modules that workers can import and a run can keep."""

import base64
import copy
import keyword
import re
from collections.abc import Iterator, Mapping
from typing import Any

from torch import nn

from raysearch.api.live_data import Statistics
from raysearch.api.live_models import check_normalisation
from raysearch.api.pickling import pickled
from raysearch.api.trust import defined_here
from raysearch.data.cache import cache_folder
from raysearch.errors import InputError, first_line
from raysearch.models.classifier import UNCHANGED, Classifier
from raysearch.models.sources import interface_of_module
from raysearch.spec import Spec, code
from raysearch.spec.identity import digest
from raysearch.store.folder import Folder
from raysearch.store.inputs import saved_modules
from raysearch.store.run import earlier_manifest
from raysearch.store.seals import checksum

MODULE = '''"""`{name}`, as raysearch was given it in memory. Importing this runs its code."""

import base64
import pickle

SAVED = "{content}"
{definition}
'''
FUNCTION = "{name} = pickle.loads(base64.b64decode(SAVED))"
NETWORK = "\n\ndef {name}(classes):\n    return pickle.loads(base64.b64decode(SAVED))"


class LiveCode:
    """Turns the objects in a spec into `module:function`s, and gives the spec a folder with those modules."""

    def __init__(self, statistics: Statistics | None) -> None:
        """`statistics` is how the user's own data set normalises its pixels, if it does."""
        self._statistics = statistics
        self._sources = code.Sources()
        self._strings: set[str] = set()

    def named(self, spec: Mapping[str, Any]) -> dict[str, Any]:
        """The spec with a name in place of each network and function."""
        self._strings.update(_strings_in(spec))
        values = self._with_networks_named(spec)
        if isinstance(families := spec.get("families"), Mapping):
            values["families"] = {
                name: self._with_networks_named(family) if isinstance(family, Mapping) else family
                for name, family in families.items()
            }
        if isinstance(references := spec.get("references"), Mapping):
            values["references"] = {name: self._reference(model) for name, model in references.items()}
        return dict(self._with_functions_named(values))

    def importable(self, spec: Spec, run: Folder) -> Spec:
        """With the user's own modules beside the new ones, since a spec has one folder of code."""
        if not self._sources:
            return spec
        saved = {name: text for name, text in _intact_modules(run).items() if name in self._sources}
        sources = code.collect(spec.functions, spec.code) | self._sources | saved
        folder = Folder(cache_folder() / "notebook" / digest(sources))
        for name, text in sources.items():
            if folder.read(name) != text.encode():
                folder.write(name, text.encode())
        defined_here(sources)
        return spec.model_copy(update={"code": folder.location})

    def _with_networks_named(self, group: Mapping[str, Any]) -> dict[str, Any]:
        """`group` is the whole spec, or a family."""
        given = group.get("model")
        models = given if isinstance(given, list) else [given]
        networks = [model.get("function") if isinstance(model, Mapping) else model for model in models]
        if not any(isinstance(network, nn.Module) for network in networks):
            return dict(group)
        named = [self._model(model) for model in models]
        return {**group, "model": named if isinstance(given, list) else named[0]}

    def _model(self, given: Any) -> Any:
        settings = {"function": given} if isinstance(given, nn.Module) else given
        if not isinstance(settings, Mapping):
            return given
        network = settings.get("function")
        if not isinstance(network, nn.Module):
            return given
        taken = interface_of_module(network).input
        statistics: Any = self._statistics or taken.normalisation
        if isinstance(network, Classifier):  # It normalises for itself.
            statistics = UNCHANGED
        known: dict[str, Any] = {}
        if statistics:
            known["mean"], known["std"] = statistics
        if taken.bgr:
            known["bgr"] = True
        if _is_trained(network):
            known["trained"] = True
        return {**known, **settings, "function": self._save(copy.deepcopy(network).cpu(), NETWORK)}

    def _reference(self, given: Any) -> Any:
        if isinstance(given, nn.Module) and not self._statistics:
            check_normalisation(given)
        return self._model(given)

    def _with_functions_named(self, node: Any) -> Any:
        if isinstance(node, Mapping):
            return {
                self._with_functions_named(key): self._with_functions_named(value)
                for key, value in node.items()
            }
        if isinstance(node, list | tuple):
            return [self._with_functions_named(item) for item in node]
        return self._save(node, FUNCTION) if callable(node) else node

    def _save(self, thing: Any, definition: str) -> str:
        """Returns its `module:function`. A pickle differs from call to call, so the first one is kept."""
        name = re.sub(r"\W|^\d", "", getattr(thing, "__name__", type(thing).__name__), flags=re.ASCII)
        if not name or keyword.iskeyword(name):
            name = "function"
        try:
            fingerprint, content = pickled(thing, self._strings)
        except Exception as error:
            raise InputError(
                f"`{name}` cannot be sent to the workers ({first_line(error)}). Put it in a module, and "
                "name it as module:function."
            ) from error
        module = f"notebook_{fingerprint}"
        text = MODULE.format(
            name=name, content=base64.b64encode(content).decode(), definition=definition.format(name=name)
        )
        self._sources[f"{module}.py"] = _first_version(f"{module}.py", text)
        return f"{module}:{name}"


def _intact_modules(run: Folder) -> code.Sources:
    """The ids of its trials rest on these very pickles, which the cache may have lost."""
    manifest = earlier_manifest(run)
    digests = manifest.code.values() if manifest else ()
    return {name: text for name, text in saved_modules(run).items() if digest({name: text}) in digests}


def _first_version(name: str, text: str) -> str:
    """The module as the cache has it, unless that is missing or damaged: then `text`, which is kept."""
    cache = Folder(cache_folder() / "notebook")
    kept = cache.read(name) or b""
    if cache.read(f"{name}.sha256") == checksum(kept).encode():
        return kept.decode()
    cache.write(name, text.encode())
    cache.write(f"{name}.sha256", checksum(text.encode()).encode())
    return text


def _strings_in(node: Any) -> Iterator[str]:
    if isinstance(node, str):
        yield node
    elif isinstance(node, Mapping):
        yield from _strings_in(list(node.values()))
    elif isinstance(node, list | tuple):
        for item in node:
            yield from _strings_in(item)


def _is_trained(network: nn.Module) -> bool:
    """False only if its weights are as torch makes them, since a new network's rate ruins trained ones."""
    weights = [weight.detach() for name, weight in network.named_parameters() if name.endswith("weight")]
    scales = [weight for weight in weights if weight.ndim == 1]  # Those of its normalising layers.
    if scales:
        return any(scale.min() != scale.max() for scale in scales)
    # torch draws a new layer's weights within ±1/√(its inputs).
    return any(weight.abs().max() > weight[0].numel() ** -0.5 for weight in weights)
