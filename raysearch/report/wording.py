"""How numbers and names are written in every format."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pandas as pd

from raysearch.selection.estimates import Interval
from raysearch.spec.configuration import SYMBOLS, show
from raysearch.spec.corruptions import SEVERITIES
from raysearch.units import MISSING, number, percent

ATTACKS = {"autoattack": "AutoAttack", "pgd": "PGD", "cw": "CW"}
LONGEST_LABEL = 48
"""In characters, for a headline."""
MOST_NAMED = 4
"""More corruptions than this are counted, and not named."""


def points(fraction: float) -> str:
    """A difference in percentage points, with its sign. One that would round to zero gets another digit."""
    if pd.isna(fraction):
        return MISSING
    if abs(fraction) < 1e-9:
        return "0.0"
    digits = 2 if abs(fraction) < 0.0005 else 1
    return f"{fraction * 100:+.{digits}f}".replace("-", "−")


def gap(fraction: float) -> str:
    """The size of a difference, with enough digits to show that it is not zero."""
    size = abs(fraction) * 100
    if size >= 0.095 or size < 1e-7:
        return f"{size:.1f} points"
    return f"{size:.1g} points"


def delta(change: Interval) -> str:
    """A difference in a table, such as `Δ +5.9 (+2.1 to +9.4)`."""
    if change.low < change.high:
        return f"Δ {points(change.value)} ({span(change, points)})"
    return f"Δ {points(change.value)}"


def three_digits(value: float) -> str:
    """`2.21`, `47.6` or `1,250`: a large figure is whole, and has no exponent."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def ratio(value: float) -> str:
    return number(value, ".3f")


def share_of_draws(probability: float) -> str:
    """A share of bootstrap draws, which cannot show that something is certain."""
    if probability > 0.99:
        return "over 99%"
    if probability < 0.01:
        return "under 1%"
    return percent(probability, 0)


def span(interval: Interval, write: Callable[[float], str] = percent) -> str:
    if math.isnan(interval.low):
        return ""
    return f"{write(interval.low)} to {write(interval.high)}".replace("%", "")


def few_corruptions(names: Sequence[str]) -> str:
    """`fog and snow`, or a count of them if they are many."""
    return listing(names) if len(names) <= MOST_NAMED else f"{len(names)} corruptions"


def corruptions(names: Sequence[str], severities: Sequence[int]) -> str:
    """`fog and snow at severity 3`, or a count of them if they are many."""
    which = few_corruptions(names)
    if len(severities) == len(SEVERITIES):
        return f"{which} at five severities"
    noun = "severities" if len(severities) > 1 else "severity"
    return f"{which} at {noun} {listing(map(str, severities))}"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def listing(words: Iterable[str]) -> str:
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def capital(words: str) -> str:
    """`mAP` stays as it is."""
    if words.startswith("m") and words[1:2].isupper():
        return words
    return words[:1].upper() + words[1:]


def label(row: Any) -> str:
    """The settings of a table row in words, or nothing."""
    return row.label if isinstance(row.label, str) and row.label != row.family else ""


def name(row: Any) -> str:
    return f"{row.family} ({label(row)})" if label(row) else str(row.family)


def short_name(row: Any) -> str:
    """For a headline. Long settings are left to the tables."""
    return name(row) if len(label(row)) <= LONGEST_LABEL else str(row.family)


def setting(column: str) -> str:
    """`W` for `patch_gaussian_width`. A setting without a symbol keeps its column's name."""
    return SYMBOLS.get(column.rpartition("_")[2], column)


def attack(row: Any) -> str:
    """The method and norm of a row of `attacks`."""
    method = ATTACKS[row.attack]
    if row.attack != "autoattack" and pd.notna(row.steps):
        method += f"-{row.steps:.0f}"
    return f"{method} {row.norm.replace('Linf', 'L∞')}"


def attack_at_budget(row: Any) -> str:
    return f"{attack(row)} {show(row.eps)}"


def attack_warning(rows: pd.DataFrame) -> str:
    """What must be said wherever a figure from these rows of `attacks` appears."""
    warnings = []
    if rows["threat_model"].isin(["after_balancing"]).any():
        warnings.append("attacked after balancing")
    if rows["standard"].isin([False]).any():
        warnings.append("non-standard attack")
    return ", ".join(warnings)
