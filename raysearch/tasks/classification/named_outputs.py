"""Which output of a published head each class starts from, where the head has names for them."""

from collections.abc import Sequence

from raysearch.data.classes import matched
from raysearch.models.sources import interface_of
from raysearch.spec.recipe import Model


def kept_outputs(model: Model, classes: Sequence[str]) -> list[int]:
    """Empty if the head stays as it is, or is made anew.

    A head is kept if it names every class, or has as many outputs. In that case the classes that it does
    not name get the outputs that are left.
    """
    names = interface_of(model).output.classes if model.pretrained and not model.weights else ()
    numbers = {name: names.index(found) for name, found in matched(classes, names).items()}
    if len(set(numbers.values())) < len(numbers):
        return []
    if len(numbers) < len(classes) and len(names) != len(classes):
        return []
    left = (number for number in range(len(names)) if number not in numbers.values())
    outputs = [numbers[name] if name in numbers else next(left) for name in classes]
    return [] if outputs == list(range(len(names))) else outputs
