"""The pretrained weights that a search would download. They go with its inputs, as nodes may be offline."""

from dataclasses import dataclass
from pathlib import Path

from raysearch.cluster.launch.bundle import Bundle
from raysearch.results.progress import Watcher
from raysearch.spec import Spec
from raysearch.spec.recipe import Model


@dataclass(frozen=True)
class PretrainedWeights:
    bundles: dict[str, Bundle]
    """By the name of the library's cache that each is a part of."""
    is_complete: bool
    """Whether the nodes need nothing more from the Hub."""


def pretrained_weights(spec: Spec, watcher: Watcher) -> PretrainedWeights:
    """Downloads whatever this machine lacks. If that fails it warns, since the nodes may fare better."""
    models = _models(spec)
    published = [model for model in models if model.is_from_library]
    if not published:
        return PretrainedWeights({}, is_complete=False)
    from raysearch.hardware import describe_error
    from raysearch.models.downloads import CACHES, cache_path
    from raysearch.models.sources import source_of

    # Any function of the user's, or a further source of models, may download anything.
    is_complete = not spec.functions and not any(model.library for model in models)
    files: set[Path] = set()
    for model in published:
        with_weights = model.pretrained and not model.weights
        try:
            files.update(source_of(model).download(model, with_weights=with_weights))
        except Exception as error:  # Each library has its own.
            is_complete = False
            watcher.warn(
                f"{model} cannot be sent to the machines, so each must download it or have it in its cache. "
                f"Here: {describe_error(error)}"
            )

    bundles: dict[str, Bundle] = {}
    for cache in CACHES:
        root = cache_path(cache)
        names = sorted(str(file.relative_to(root)) for file in files if file.is_relative_to(root))
        if names:
            bundles[cache] = Bundle(str(root), str(root), tuple(names), "weights")
    return PretrainedWeights(bundles, is_complete)


def _models(spec: Spec) -> list[Model]:
    """Each that is trained or scored. A reference that names no weights of its own is a pretrained one."""
    models = list(spec.trained_models)
    for model in spec.references.values():
        if model.is_from_library and not model.weights:
            model = model.model_copy(update={"pretrained": True})
        models.append(model)
    return list(dict.fromkeys(models))
