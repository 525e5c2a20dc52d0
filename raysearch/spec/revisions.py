"""Corrections to methods. Each changes the ids of the work that it affects, and no others."""

from collections.abc import Iterable, Mapping

GIVEN_MODELS = "given models"
"""How a model that a run was given is fed. Its scores are filed under that, so no id holds this revision."""
CORRECTIONS: dict[str, list[str]] = {
    GIVEN_MODELS: [
        "A model now gets the size, crop, channel order and classes that its own files name, and its "
        "probabilities get no second softmax. Models that are compared are damaged at one size."
    ],
    "corruption elastic_transform in detection": [
        "Its affine warp moved objects off their boxes. The warp is now left out, as mPC's authors do."
    ],
}
"""For each method that has been corrected, a sentence on each correction, the oldest first.

The methods of a trial are `training`, `model NAME`, `optimizer NAME`, `loss NAME`, `step NAME` and
`objective NAME`. Those of a score are `evaluation KIND`, `corruption NAME`, `attack NAME` and
`analysis NAME`. With ` in TASK` after it, a score's method is corrected for that task alone. A speed-up
that keeps the method is no correction.
"""
TRAINING_METHODS = ("training", "model", "optimizer", "loss", "step", "objective")

Revisions = Mapping[str, int]
"""By method. One that is not listed is at revision 1."""
Revision = int | dict[str, int]


def current_revisions() -> dict[str, int]:
    return {method: 1 + len(reasons) for method, reasons in CORRECTIONS.items()}


def revision_of(methods: Iterable[str], revisions: Revisions) -> Revision:
    """What an id holds for these methods: the revisions of the corrected ones, or 1 if there are none."""
    return {method: revisions[method] for method in methods if revisions.get(method, 1) > 1} or 1


def revisions_for_scoring(saved: Revisions) -> dict[str, int]:
    """For new scores of a saved run: its trials stay as they were trained, and scoring is today's."""

    def is_training(method: str) -> bool:
        return method.split()[0] in TRAINING_METHODS

    trained = {method: revision for method, revision in saved.items() if is_training(method)}
    return trained | {method: n for method, n in current_revisions().items() if not is_training(method)}


def corrections_since(saved: Revisions, method: str) -> list[str]:
    return CORRECTIONS.get(method, [])[saved.get(method, 1) - 1 :]
