"""How numbers and names are written in every format."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pandas as pd

from raysearch.selection.estimates import Interval
from raysearch.spec import Spec
from raysearch.spec.configuration import SYMBOLS, show
from raysearch.spec.corruptions import SEVERITIES
from raysearch.units import MISSING, number, percent

ATTACKS = {"autoattack": "AutoAttack", "pgd": "PGD", "cw": "CW"}


def points(fraction: float) -> str:
    """A difference in percentage points, with its sign. One that would round to zero gets another digit."""
    if pd.isna(fraction) or abs(fraction) < 1e-9:
        return MISSING if pd.isna(fraction) else "0.0"
    return format(fraction * 100, "+.2f" if abs(fraction) < 0.0005 else "+.1f").replace("-", "−")


def gap(fraction: float) -> str:
    """The size of a difference, with enough digits to show that it is not zero."""
    size = abs(fraction) * 100
    return f"{size:.1f} points" if size >= 0.095 or size < 1e-7 else f"{size:.1g} points"


def ratio(value: float) -> str:
    return number(value, ".3f")


def share_of_draws(probability: float) -> str:
    """A share of bootstrap draws, which cannot show that something is certain."""
    return "over 99%" if probability > 0.99 else "under 1%" if probability < 0.01 else percent(probability, 0)


def span(interval: Interval, write: Callable[[float], str] = percent) -> str:
    if math.isnan(interval.low):
        return ""
    return f"{write(interval.low)} to {write(interval.high)}".replace("%", "")


def corruptions(names: Sequence[str], severities: Sequence[int]) -> str:
    """`fog and snow at severity 3`, or a count of them if they are many."""
    which = listing(names) if len(names) <= 4 else f"{len(names)} corruptions"
    if len(severities) == len(SEVERITIES):
        return f"{which} at five severities"
    return f"{which} at {'severities' if len(severities) > 1 else 'severity'} {listing(map(str, severities))}"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def listing(words: Iterable[str]) -> str:
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def capital(words: str) -> str:
    """`mAP` stays as it is."""
    return words if words[1:2].isupper() and words[:1] == "m" else words[:1].upper() + words[1:]


def label(row: Any) -> str:
    """The settings of a table row in words, or nothing."""
    return row.label if isinstance(row.label, str) and row.label != row.family else ""


def name(row: Any) -> str:
    return f"{row.family} ({label(row)})" if label(row) else str(row.family)


def short_name(row: Any) -> str:
    """For a headline. Long settings are left to the tables."""
    return name(row) if len(label(row)) <= 48 else str(row.family)


def setting(column: str) -> str:
    """`W` for `patch_gaussian_width`. A setting without a symbol keeps its column's name."""
    return SYMBOLS.get(column.rpartition("_")[2], column)


def attack(row: Any) -> str:
    """The method and norm of a row of `attacks`."""
    steps = f"-{row.steps:.0f}" if row.attack != "autoattack" and pd.notna(row.steps) else ""
    return f"{ATTACKS[row.attack]}{steps} {row.norm.replace('Linf', 'L∞')}"


def attack_at_budget(row: Any) -> str:
    return f"{attack(row)} {show(row.eps)}"


def attack_warning(rows: pd.DataFrame) -> str:
    """What must be said wherever a figure from these rows of `attacks` appears."""
    applies = {
        "attacked after balancing": rows["threat_model"].isin(["after_balancing"]).any(),
        "non-standard attack": rows["standard"].isin([False]).any(),
    }
    return ", ".join(warning for warning, found in applies.items() if found)


def _trained_on(spec: Spec, names: Sequence[str], figure: str) -> str:
    """A sentence on the families whose training uses any of the corruptions behind `figure`, or nothing."""
    seen = {
        family: [name for name in names if any(example.trained_on(name) for example in space.examples())]
        for family, space in spec.spaces.items()
    }
    families = [family for family in seen if seen[family]]
    if not families:
        return ""
    trained = [name for name in dict.fromkeys(names) if any(name in seen[family] for family in families)]
    which = listing(trained) if len(trained) <= 4 else f"{len(trained)} corruptions"
    return f"{listing(families)} trained on {which}, which {figure} includes."


def trained_on_warning(spec: Spec, names: Sequence[str]) -> str:
    """The same of the corruptions that selection scored, and whether it holds of the test figures too."""
    sentence = _trained_on(spec, names, f"the selection score on the {spec.selection.split} images")
    if sentence and spec.final.corruptions and not final_stage_warning(spec):
        sentence += " No corruption of the test figures was trained on."
    return sentence


def final_stage_warning(spec: Spec) -> str:
    """The same of the final stage's corruptions."""
    names = spec.final.corruptions.names if spec.final.corruptions else ()
    return _trained_on(spec, names, "the test figure under corruptions")
