"""What identifies the models that a run is given, and the weights that its trials start from."""

from dataclasses import replace
from typing import Any

from torch import nn

from raysearch.data import Dataset
from raysearch.measure.context import RunContext
from raysearch.models import weights_digest
from raysearch.models.reference import scores_of
from raysearch.pipeline.execution import own_code
from raysearch.pipeline.preflight.interfaces import (
    interface_lines,
)
from raysearch.spec.identity import digest
from raysearch.spec.trial import for_id
from raysearch.store.manifest import Manifest
from raysearch.store.seals import checksum


def add_references(context: RunContext, manifest: Manifest) -> None:
    """Load each given model, and note what its scores are filed under and what every model takes."""
    interfaces = {}
    for name, interface in context.interfaces.items():
        module = context.reference(name)
        manifest.references[name] = _reference_key(context, manifest, name, module)
        interfaces[name] = replace(interface, output=replace(interface.output, scores=scores_of(module)))
    manifest.interfaces = interface_lines(context.spec, context.data, interfaces)


def _reference_key(context: RunContext, manifest: Manifest, name: str, module: nn.Module) -> str:
    """Equal weights do not make equal models: the architecture, the code or the pixels may differ."""
    model = context.spec.finished_models[name]
    if model.file:
        origin = checksum(context.exported[name])
    else:
        network = str(model.without_paths(None))
        origin = manifest.code.get(network, network)
    # Only what is unusual is listed, so that the keys of saved runs stay.
    unusual: list[Any] = []
    views = context.views.get(name)
    if views:
        unusual += [_view_key(views.clean), _view_key(views.damaged)]
    if context.interfaces[name].input.bgr:
        unusual.append("bgr")
    if scores_of(module) == "probabilities":
        unusual.append("probabilities")
    unusual += context.task.identity_beyond_weights(module, model)
    return digest([weights_digest(module), origin, *unusual])


def _view_key(view: Dataset | None) -> Any:
    """None stands for the run's own images."""
    if view is None:
        return None
    if view.framing:
        return view.framing.key
    return view.shape


def starting_weight_digests(context: RunContext, manifest: Manifest) -> dict[str, str]:
    """For `Manifest.starting_weights`. Each key holds what trial ids hold of the model."""
    data = manifest.data.fingerprints["train"]
    digests = {}
    for model, weights in own_code.starting_weights(context).items():
        key = digest([for_id(manifest.without_paths(model)), manifest.code.get(str(model)), data])
        digests[key] = weights
    return digests
