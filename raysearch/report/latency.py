"""A model's time for one image, with the runtime that timed it. Figures of two runtimes never compare."""

from dataclasses import dataclass

import pandas as pd

from raysearch.report import wording

ONNXRUNTIME = "onnxruntime"
TORCH = "torch"
NOTICEABLY_SLOWER = 1.25
"""As a ratio of latencies. Two timings of one model differ by less."""


@dataclass(frozen=True)
class Latency:
    milliseconds: float
    runtime: str

    def __str__(self) -> str:
        return f"{wording.three_digits(self.milliseconds)} ms"

    def times_slower_than(self, other: "Latency") -> float | None:
        """None if two runtimes timed them."""
        if self.runtime != other.runtime:
            return None
        return self.milliseconds / other.milliseconds


def timed_rows(table: pd.DataFrame, default_runtime: str = TORCH) -> pd.DataFrame:
    """Those that have a `latency_ms`, with its `latency_runtime`, which earlier tables lack."""
    timings = table.reindex(columns=["latency_ms", "latency_runtime"])
    runtimes = (
        timings["latency_runtime"].astype(object).where(timings["latency_runtime"].notna(), default_runtime)
    )
    table = table.assign(latency_ms=timings["latency_ms"].astype(float), latency_runtime=runtimes)
    return table[table["latency_ms"] > 0]


def latency_of(rows: pd.DataFrame, default_runtime: str = TORCH) -> Latency | None:
    """From one model's rows of a table. None if it was not timed."""
    timed = timed_rows(rows, default_runtime)
    if timed.empty:
        return None
    return Latency(float(timed["latency_ms"].mean()), str(timed["latency_runtime"].iloc[0]))
