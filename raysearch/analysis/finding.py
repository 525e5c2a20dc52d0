"""What an analysis returns."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

Columns = dict[str, list[Any]]


@dataclass(frozen=True)
class Finding:
    tables: dict[str, Columns] = field(default_factory=dict)
    """Tables of `ANALYSIS_TABLES` without the columns that name the model, as plain JSON values."""
    note: str | None = None
    """What had to be left out, and why."""


def columns(rows: Iterable[Mapping[str, Any]]) -> Columns:
    """Turn rows into columns. A number that is not finite becomes None, as JSON has none."""
    table: Columns = {}
    for row in rows:
        for name, value in row.items():
            table.setdefault(name, []).append(
                None if isinstance(value, float) and not math.isfinite(value) else value
            )
    return table
