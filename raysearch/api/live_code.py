"""Networks and functions in memory, as modules that workers can import and a run can keep."""

import base64
import copy
import hashlib
import io
import keyword
import re
import sys
import types
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cloudpickle
from torch import Tensor, nn

from raysearch.api.live_data import Statistics
from raysearch.api.live_models import taking_pixels
from raysearch.data.cache import cache_folder
from raysearch.errors import InputError, first_line
from raysearch.models.classifier import UNCHANGED, Classifier
from raysearch.models.reference import tensors_digest
from raysearch.spec import Spec, code
from raysearch.spec.identity import digest
from raysearch.store.atomic import written_whole
from raysearch.store.folder import Folder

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
        self._statistics, self._sources = statistics, code.Sources()

    def named(self, spec: Mapping[str, Any]) -> dict[str, Any]:
        """The spec with a name in place of each network and function."""
        values = self._with_networks_named(spec)
        if isinstance(families := spec.get("families"), Mapping):
            values["families"] = {
                name: self._with_networks_named(own) if isinstance(own, Mapping) else own
                for name, own in families.items()
            }
        if isinstance(references := spec.get("references"), Mapping):
            values["references"] = {name: self._reference(own) for name, own in references.items()}
        return dict(self._with_functions_named(values))

    def importable(self, spec: Spec) -> Spec:
        """With the user's own modules beside the new ones, since a spec has one folder of code."""
        if not self._sources:
            return spec
        sources = code.collect(spec.functions, spec.code) | self._sources
        folder = Folder(cache_folder() / "notebook" / digest(sources))
        for name, text in sources.items():
            if not folder.exists(name):
                folder.write(name, text.encode())
        return spec.model_copy(update={"code": folder.location})

    def _with_networks_named(self, group: Mapping[str, Any]) -> dict[str, Any]:
        """`group` is the whole spec, or a family."""
        given = group.get("model")
        models = given if isinstance(given, list) else [given]
        networks = [each.get("function") if isinstance(each, Mapping) else each for each in models]
        if not any(isinstance(network, nn.Module) for network in networks):
            return dict(group)
        named = [self._model(each) for each in models]
        return {**group, "model": named if isinstance(given, list) else named[0]}

    def _model(self, given: Any) -> Any:
        settings = {"function": given} if isinstance(given, nn.Module) else given
        if not isinstance(settings, Mapping) or not isinstance(
            network := settings.get("function"), nn.Module
        ):
            return given
        config = getattr(network, "pretrained_cfg", None)  # timm's
        statistics: Any = self._statistics or (config and (config["mean"], config["std"]))
        statistics = UNCHANGED if isinstance(network, Classifier) else statistics
        known = dict(zip(("mean", "std"), statistics, strict=True)) if statistics else {}
        if _is_trained(network):
            known["trained"] = True
        return {**known, **settings, "function": self._save(copy.deepcopy(network).cpu(), NETWORK)}

    def _reference(self, given: Any) -> Any:
        if isinstance(given, nn.Module) and not self._statistics:
            taking_pixels(given, has_mean=False)  # It refuses one whose normalisation is unknown.
        return self._model(given)

    def _with_functions_named(self, node: Any) -> Any:
        if isinstance(node, Mapping):
            return {
                self._with_functions_named(key): self._with_functions_named(own) for key, own in node.items()
            }
        if isinstance(node, list | tuple):
            return [self._with_functions_named(item) for item in node]
        return self._save(node, FUNCTION) if callable(node) else node

    def _save(self, thing: Any, definition: str) -> str:
        """Returns its `module:function`. A pickle differs from call to call, so the first one is kept."""
        name = re.sub(r"\W|^\d", "", getattr(thing, "__name__", type(thing).__name__), flags=re.ASCII)
        name = name if name and not keyword.iskeyword(name) else "function"
        try:
            with _own_modules_by_value():
                module = f"notebook_{_fingerprint(thing)}"
                file = cache_folder() / "notebook" / f"{module}.py"
                content = None if file.exists() else base64.b64encode(cloudpickle.dumps(thing)).decode()
        except Exception as error:
            raise InputError(
                f"`{name}` cannot be sent to the workers ({first_line(error)}). Put it in a module, and "
                "name it as module:function."
            ) from error
        if content:
            with written_whole(file) as out:
                text = MODULE.format(name=name, content=content, definition=definition.format(name=name))
                out.write(text.encode())
        self._sources[file.name] = file.read_text("utf-8")
        return f"{module}:{name}"


def _is_trained(network: nn.Module) -> bool:
    """False only if its weights are as torch makes them, since a new network's rate ruins trained ones."""
    weights = [own.detach() for name, own in network.named_parameters() if name.endswith("weight")]
    if scales := [own for own in weights if own.ndim == 1]:  # Those of its normalising layers.
        return any(own.min() != own.max() for own in scales)
    return any(own.abs().max() > own[0].numel() ** -0.5 for own in weights)


@contextmanager
def _own_modules_by_value() -> Iterator[None]:
    """Workers and other machines cannot import the modules that lie beside a notebook."""
    here = Path.cwd()
    own = [
        module
        for name, module in list(sys.modules.items())
        if (file := vars(module).get("__file__") if isinstance(module, types.ModuleType) else None)
        and Path(file) in (here / f"{name}.py", here / name / "__init__.py")
        and name not in ("raysearch", *cloudpickle.list_registry_pickle_by_value())
    ]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)


def _fingerprint(thing: Any) -> str:
    """Of its code, of the values that this uses, and of its weights. Running its cell again changes none."""
    _StablePickler(file := io.BytesIO()).dump(thing)
    return hashlib.sha256(file.getvalue() + sys.version.encode()).hexdigest()[:12]


class _StablePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves out memory addresses, the names of cells and cloudpickle's random ids. Nothing can load this."""

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, Tensor):
            return str, (tensors_digest({str(thing.requires_grad): thing.detach()}),)
        if isinstance(thing, types.CodeType):
            return tuple, ([thing.co_code, thing.co_consts, thing.co_names, thing.co_varnames],)
        reduced = super().reducer_override(thing)
        if isinstance(thing, type) and reduced is not NotImplemented and len(reduced) > 2:
            return tuple, ([thing.__qualname__, thing.__bases__],), *reduced[2:]
        return reduced
