"""Which of a given model's outputs stands for each class, where its checkpoint names them."""

from collections.abc import Sequence

from raysearch.data.classes import matched
from raysearch.models.hub import architecture_of
from raysearch.spec.recipe import Model


def named_outputs(model: Model, classes: Sequence[str]) -> list[int]:
    """By a `transformers` checkpoint's `id2label`, if that has every class. Otherwise in the data's order."""
    own = architecture_of(model.transformers).classes if model.transformers and not model.weights else []
    of_class = matched(classes, own)
    if len(set(of_class.values())) < len(classes):
        return list(range(len(classes)))
    return [own.index(of_class[name]) for name in classes]
