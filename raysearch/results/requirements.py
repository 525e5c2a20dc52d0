"""The rules of `--require`: a figure of the verdict's model against a number, or the first model's."""

import math
import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from raysearch.errors import InputError
from raysearch.evaluation.corruption_error import WITHOUT_NOISE
from raysearch.evaluation.plan import KINDS
from raysearch.selection.rule import TOLERANCE
from raysearch.spec import BASELINE, Spec
from raysearch.spec.corruptions import BENCHMARK, CORRUPTION_GROUPS, CORRUPTIONS, SEVERITIES
from raysearch.units import number, percent

COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
RULE = re.compile(
    r"(?P<column>\w+)(?P<comparison>[<>]=?)"
    r"(?:(?P<first>first)(?=[+-]|$))?(?:(?P<amount>[+-]?\d*\.?\d+)(?P<unit>%|ms)?)?(?<![<>=])"
)
RATIOS = ("mce", "rpc", "latency_ms", "parameters", "size_mb")
"""The starts of the columns that can pass 1."""
LARGEST_RATIO = 10
"""A larger limit on an mCE is one that was written as papers do, in percent."""


@dataclass(frozen=True)
class Requirement:
    text: str
    name: str
    """Of the figure, in the rule and in the verdict."""
    column: str
    """Of `summary`."""
    comparison: str
    amount: float
    relative: bool
    """Whether `amount` is added to the first model's figure."""

    @classmethod
    def read(cls, text: str, spec: Spec) -> "Requirement":
        """Refuses a rule that this spec's run could never be judged by."""
        if not (rule := RULE.fullmatch("".join(text.replace("−", "-").split()))):
            examples = "'corruption_accuracy >= 70%' or 'test_accuracy >= first - 1%'"
            raise InputError(f"--require {text!r} should be such as {examples}, in quotes.")
        column = rule["column"]
        measured = measured_columns(spec)
        if column not in measured:
            raise InputError(
                f"--require: this run does not measure `{column}`. It has {', '.join(measured)}."
            )
        amount = float(rule["amount"] or 0) / (100 if rule["unit"] == "%" else 1)
        if fault := _fault_of_amount(column, amount, rule["unit"], rule["comparison"], bool(rule["first"])):
            raise InputError(f"--require {text!r}: {fault}")
        if rule["first"] and len(spec.audited_models) == 1:
            raise InputError(f"--require {text!r} needs a second model to set against the first.")
        return cls(text, column, measured[column], rule["comparison"], amount, bool(rule["first"]))

    def judge(
        self, model: Mapping[str, Any], first: Mapping[str, Any], summary: pd.DataFrame
    ) -> dict[str, Any]:
        """`model` and `first` are as the verdict's JSON has them. A figure that is missing meets no rule."""
        value = self._figure(model, summary)
        limit = self.amount + (self._figure(first, summary) if self.relative else 0)
        if self.relative and self.column == "latency_ms" and _have_two_runtimes([model, first], summary):
            limit = math.nan
        margin = 0 if abs(value - limit) < TOLERANCE else value - limit
        return {
            "rule": self.text,
            "column": self.column,
            "family": model["family"],
            "trial_id": model["trial_id"],
            "value": None if math.isnan(value) else value,
            "limit": None if math.isnan(limit) else limit,
            "met": COMPARISONS[self.comparison](margin, 0),
        }

    def _figure(self, model: Mapping[str, Any], summary: pd.DataFrame) -> float:
        """Of the one trial that ships. The verdict's own comes first: it weighs classes as selection did."""
        if self.name in model["measures"]:
            value = model["measures"][self.name]["value"]
            return math.nan if value is None else float(value)
        return float(_column_of(model, self.column, summary).astype(float).mean())


def _column_of(model: Mapping[str, Any], column: str, summary: pd.DataFrame) -> pd.Series:
    rows = summary[(summary["family"] == model["family"]) & (summary["trial_id"] == model["trial_id"])]
    return rows.reindex(columns=[column])[column]


def _have_two_runtimes(models: Sequence[Mapping[str, Any]], summary: pd.DataFrame) -> bool:
    runtimes = {
        runtime for model in models for runtime in _column_of(model, "latency_runtime", summary).dropna()
    }
    return len(runtimes) > 1


def _fault_of_amount(column: str, amount: float, unit: str | None, comparison: str, is_margin: bool) -> str:
    """Why the number in a rule cannot be what the user meant, or nothing."""
    units = {"latency_ms": "ms", "parameters": None, "size_mb": None}
    if unit and unit != units.get(column, "%"):
        return f"`{column}` is not measured in {unit}."
    if amount < 0 and not is_margin:
        return f"`{column}` is never below 0. For a margin, write `first - 1%`."
    if column in units:
        return ""
    if column.startswith(RATIOS):
        is_large = abs(amount) >= (1 if is_margin else LARGEST_RATIO)
        return f"`{column}` is a ratio. Write 80% or 0.8, not 80." if is_large and not unit else ""
    if is_margin and amount and not unit:
        return "a margin needs its %. For one point, write 1%."
    holds_always = amount == 1 and comparison.startswith("<") and not unit
    if abs(amount) > 1 or holds_always:
        return f"`{column}` runs from 0 to 1. Write 70% or 0.7, not 70."
    return ""


def measured_columns(spec: Spec) -> dict[str, str]:
    """For each name that a rule may use, its column of `summary`."""
    settings = spec.final.corruptions
    is_classifier = spec.task_spec.counts_errors

    def covers(names: Sequence[str]) -> bool:
        return bool(settings and settings.severities == SEVERITIES and set(names) <= set(settings.names))

    has_divisor = bool(settings and (settings.normalize_by or BASELINE in spec.spaces))
    has_ce = is_classifier and has_divisor
    is_measured = {
        "shifted_accuracy": bool(spec.data.shifted),
        "corruption_accuracy": bool(settings),
        "corruption_accuracy_subset": bool(settings),
        "corruption_accuracy_19": covers(CORRUPTIONS),
        "ece": is_classifier,
        "corruption_ece": is_classifier and bool(settings),
        "mce": has_ce and covers(BENCHMARK),
        "mce_without_noise": has_ce and covers(WITHOUT_NOISE),
        "mce_alexnet": spec.data.source == "imagenet" and covers(BENCHMARK),
        **{f"mce_{group}": has_ce and covers(names) for group, names in CORRUPTION_GROUPS.items()},
        **dict.fromkeys(("mpc", "rpc"), not is_classifier and covers(BENCHMARK)),
        "balanced_images_accuracy": spec.final.balanced_images,
        "balanced_images_corruption_accuracy": spec.final.balanced_images and covers(BENCHMARK),
        "latency_ms": True,
        "size_mb": is_classifier,
        "parameters": not any(model.is_onnx for model in spec.references.values()),
        **dict.fromkeys(("corruption_source", "normalized_by", "trained_corruptions"), False),
    }
    declared = [
        name for kind in KINDS.values() if kind.suits(spec.task_spec) for name in kind.summary_columns
    ]
    columns = {name: name for name in (*declared, *is_measured) if is_measured.get(name, True)}
    if settings and not covers(BENCHMARK):  # As in the verdict, it is then over those that were chosen.
        columns["corruption_accuracy"] = "corruption_accuracy_subset"
    return columns


def judge(
    requirements: Sequence[Requirement], spec: Spec, verdict: Mapping[str, Any], summary: pd.DataFrame
) -> list[dict[str, Any]]:
    """A search is judged by the model to ship. An audit is by each model after the first, or its only one."""
    models = verdict["models"]
    nobody: dict[str, Any] = {"family": None, "trial_id": None, "measures": {}}
    first = next((model for model in models if model["family"] == verdict["first"]), nobody)
    judged = [verdict]
    if spec.audited_models:
        names = list(spec.audited_models)
        by_name = {model["family"]: model for model in models}
        judged = [by_name.get(name, nobody | {"family": name}) for name in names[1:] or names]
    return [requirement.judge(model, first, summary) for requirement in requirements for model in judged]


def sentences(judged: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    for result in judged:
        outcome = "Met" if result["met"] else "NOT MET"
        yield f"{outcome}: {result['rule']} ({_finding(result)})."


def _finding(result: Mapping[str, Any]) -> str:
    if not result["family"]:
        return "no model is usable"
    if result["column"] == "latency_ms" and result["value"] is not None and result["limit"] is None:
        return f"the first model has no latency in the runtime that {result['family']} was timed in"
    if result["value"] is None or result["limit"] is None:
        return "it was not measured"
    is_ratio = result["column"].startswith(RATIOS)
    write = partial(number, form=".4g") if is_ratio else partial(percent, digits=2)
    return f"{result['family']} has {write(result['value'])}, against {write(result['limit'])}"
