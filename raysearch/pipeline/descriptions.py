"""What exported models' descriptions decide: their normalisation, and the data's classes and framing."""

from collections.abc import Mapping

import numpy as np

from raysearch.errors import InputError
from raysearch.spec import ORIGINAL, Spec
from raysearch.spec.recipe import Model, RetinaNet
from raysearch.store.description import Description, read_descriptions

ROUNDING = 0.005
"""How far a `mean` or `std` that was typed may lie from the description's."""


def with_descriptions(spec: Spec) -> Spec:
    """With the settings that they give written out, so that ids and the saved spec hold them."""
    descriptions = read_descriptions(spec)
    spec = spec.with_models({name: _described(spec, name, own) for name, own in descriptions.items()})
    if (lead := leading(spec, descriptions)) and spec.data.classes is None:
        return spec.model_copy(update={"data": spec.data.model_copy(update={"classes": lead.classes})})
    return spec


def leading(spec: Spec, descriptions: Mapping[str, Description]) -> Description | None:
    """The one that the data is fitted to: the original's or, in an audit, the first."""
    if spec.is_audit:
        return next(iter(descriptions.values()), None)
    return descriptions.get(ORIGINAL) if spec.has_original else None


def _described(spec: Spec, name: str, description: Description) -> Model:
    model, own = spec.finished_models[name], description.preprocessing
    if description.retinanet and model.timm and model.retinanet == RetinaNet():
        model = model.model_copy(update={"retinanet": description.retinanet})
    if model.mean and model.std:
        pairs = ((model.mean, own.mean), (model.std, own.std))
        if not all(np.allclose(given, described, rtol=0, atol=ROUNDING) for given, described in pairs):
            raise InputError(
                f"The description of {model.path} gives it the mean {_rounded(own.mean)} and the std "
                f"{_rounded(own.std)}. Remove your own `mean` and `std`, which differ."
            )
        return model
    normalises_itself = model.file or any(description.network.get("image_mean") or ())
    if normalises_itself and not any(own.mean) and set(own.std) == {1}:
        return model
    return model.model_copy(update={"mean": own.mean, "std": own.std})


def _rounded(values: tuple[float, ...]) -> str:
    return ",".join(f"{value:.3g}" for value in values)
