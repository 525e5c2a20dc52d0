"""Percentages and durations as the terminal and the report write them. `spec.values` reads numbers."""

import pandas as pd

MISSING = "–"


def number(value: float, form: str) -> str:
    """In a format such as `.3f`, with a true minus sign. NaN is a dash."""
    return MISSING if pd.isna(value) else format(value, f"z{form}").replace("-", "−")


def percent(fraction: float, digits: int = 1, *, missing: str = MISSING) -> str:
    """0.965 is `96.5%`."""
    return missing if pd.isna(fraction) else number(fraction, f".{digits}%")


def duration(seconds: float, *, short: bool = False) -> str:
    """In the unit that suits it: `3 minutes`, or `3 min` if `short`."""
    if seconds < 100:
        amount, unit, symbol = f"{seconds:.0f}", "seconds", "s"
    elif seconds < 6000:
        amount, unit, symbol = f"{seconds / 60:.0f}", "minutes", "min"
    else:
        amount, unit, symbol = f"{seconds / 3600:,.1f}", "hours", "h"
    return f"{amount} {symbol if short else unit}"
