"""The defaults that depend on other settings: on the optimiser, and on whether the model is trained."""

from typing import Any

from raysearch.spec.problems import SpecError
from raysearch.spec.spec import ORIGINAL, Spec
from raysearch.spec.values import Settings, as_list

RATES_FROM_SCRATCH = {"sgd": 0.1, "adamw": 1e-3, "muon": 0.1}
FINE_TUNING_RATES = {"sgd": 1e-3, "adamw": 1e-4, "muon": 1e-3}


def with_fitting_defaults(spec: Spec) -> Spec:
    """Fill in those that were not given. Edition 1 had none."""
    if spec.defaults == 1 or spec.is_audit:
        return spec
    changes: dict[str, Any] = {}
    if "lr" not in spec.train.model_fields_set:
        rates = FINE_TUNING_RATES if spec.model.weights or spec.model.pretrained else RATES_FROM_SCRATCH
        changes["train"] = _unless_given(spec.train, lr=rates[spec.train.optimizer])
        changes["families"] = {
            name: _with_rate(name, family, rates) for name, family in spec.families.items()
        }
    if spec.has_original:
        changes["selection"] = _unless_given(spec.selection, min_clean_accuracy=f"{ORIGINAL} - 0.5%")
        if spec.final.corruptions and spec.terms.counts_errors:
            corruptions = _unless_given(spec.final.corruptions, normalize_by=ORIGINAL)
            changes["final"] = spec.final.model_copy(update={"corruptions": corruptions})
    return spec.model_copy(update=changes)


def _unless_given(group: Settings, **defaults: Any) -> Settings:
    missing = {name: value for name, value in defaults.items() if name not in group.model_fields_set}
    return group.model_copy(update=missing)


def _with_rate(name: str, family: dict[str, Any], rates: dict[str, float]) -> dict[str, Any]:
    """A family that names its own optimiser gets that optimiser's rate."""
    train = family.get("train")
    if not isinstance(train, dict) or "lr" in train:
        return family
    own = {rate for optimizer, rate in rates.items() if optimizer in as_list(train.get("optimizer"))}
    if len(own) > 1:
        advice = "these need different learning rates; give each optimiser its own family, or set `lr`"
        raise SpecError(("families", name, "train", "optimizer"), advice, train["optimizer"])
    return family | {"train": train | {"lr": own.pop()}} if own else family
