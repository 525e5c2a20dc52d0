"""The verdict for programs. docs/compare.md describes each key."""

import math
from typing import Any

from raysearch.report.compared_model import ComparedModel
from raysearch.report.findings import Findings
from raysearch.report.shares import Shares
from raysearch.selection.estimates import Interval


def as_json(findings: Findings) -> dict[str, Any]:
    decision = findings.decision
    shipped: dict[str, Any] = {"family": None, "trial_id": None, "trial_ids": [], "measures": {}}
    if decision.model:
        shipped = _model(findings, decision.model)
    return {
        "decision": decision.kind,
        "reason": decision.reason,
        "headline": decision.headline,
        "decided_by": decision.measure.column if decision.measure else None,
        **shipped,
        "shares": _shares(decision.shares) if decision.shares else None,
        "first": findings.run.anchor,
        "models": [_model(findings, model) for model in findings.run.models],
    }


def _model(findings: Findings, model: ComparedModel) -> dict[str, Any]:
    position = findings.run.at(model)
    figures = {}
    for measure in findings.measures.every:
        if not measure.known(position):
            continue
        shipped = measure.shipped[position]
        change = measure.estimates[position].change
        if model.family == findings.run.anchor:
            change = Interval(0, 0, 0)
        figures[measure.column] = {
            "value": _number(shipped.value),
            **_difference(change),
            "value_low": _number(shipped.low),
            "value_high": _number(shipped.high),
        }
    seeds = model.evaluated or model.trial_ids
    trial_ids = list(dict.fromkeys([model.shipped, *seeds]))
    return {"family": model.family, "trial_id": model.shipped, "trial_ids": trial_ids, "measures": figures}


def _shares(shares: Shares) -> dict[str, Any]:
    return {
        "measure": shares.measure.column,
        "control": shares.control.shipped if shares.control else None,
        "network": _difference(shares.network),
        "augmentation": _difference(shares.augmentation),
    }


def _difference(change: Interval) -> dict[str, float | None]:
    return {"difference": _number(change.value), "low": _number(change.low), "high": _number(change.high)}


def _number(value: float) -> float | None:
    return None if math.isnan(value) else float(value)
