"""A search's networks by speed and robustness. The scores that select decide, never a test figure."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from raysearch.report.compared_model import ComparedModel
from raysearch.report.inputs import ReportData
from raysearch.report.latency import Latency, timed_rows
from raysearch.selection.rule import best, reaches
from raysearch.spec.metrics import METRICS, Metric

NETWORK = ["model", "input_size"]
"""The columns that tell one network from another. The same layers on smaller images are a faster network."""
BYTES_PER_WEIGHT = 4


@dataclass(frozen=True)
class Network:
    """A network, as one of its configurations trained it."""

    model: ComparedModel
    row: Any
    """That configuration's row of `ReportData.configurations`."""
    latency: Latency
    robustness: float
    """Its score in `robustness_metric`."""
    reaches_z: bool

    @property
    def key(self) -> tuple[Any, ...]:
        """The same for every configuration of one network."""
        return tuple(getattr(self.row, column) for column in NETWORK)

    @property
    def megabytes(self) -> float:
        """Of its ONNX file or, where none was written, of its weights in float32."""
        size = getattr(self.row, "size_mb", None)
        if pd.notna(size) and size:
            return float(size)
        return float(self.row.parameters) * BYTES_PER_WEIGHT / 1e6

    def beats(self, other: "Network") -> bool:
        """Whether it is no slower and no less robust, and better in one of the two."""
        if self.latency.runtime != other.latency.runtime:
            return False
        if other.reaches_z and not self.reaches_z:  # That would hide the only one of the two that qualifies.
            return False
        as_fast = self.latency.milliseconds <= other.latency.milliseconds
        as_robust = self.robustness >= other.robustness
        is_tie = self.latency == other.latency and self.robustness == other.robustness
        return as_fast and as_robust and not is_tie


def robustness_metric(run: ReportData) -> Metric:
    """The rule's own, unless that is a difference, in which a worse network can score higher."""
    if run.metric.is_difference:
        return METRICS["absolute"]
    return METRICS[run.spec.selection.metric]


def timed_configurations(run: ReportData) -> pd.DataFrame:
    """The eligible rows of `ReportData.configurations` whose network was timed."""
    table = timed_rows(run.configurations)
    if table.empty:
        return table
    return table[table["eligible"]].dropna(subset=[*NETWORK, robustness_metric(run).column])


def networks(run: ReportData) -> list[Network]:
    """Each with its most robust configuration that reaches Z or, if none does, with its most robust one."""
    table = timed_configurations(run)
    if table.empty:
        return []
    found = []
    for _, candidates in table.groupby(NETWORK, sort=False):
        clean = candidates["clean_accuracy"].to_numpy()
        minimum = run.minimum if reaches(clean, run.minimum).any() else 0.0
        is_best = best(clean, candidates[robustness_metric(run).column].to_numpy(), minimum)
        found.append(_network(run, candidates[is_best]))
    return found


def network_of(run: ReportData, model: ComparedModel) -> Network | None:
    """None for a model that this run did not both train and time."""
    table = timed_configurations(run)
    rows = table[table["config_id"].isin(model.rows(run.tables["trials"])["config_id"])]
    return _network(run, rows) if len(rows) else None


def unbeaten(candidates: list[Network]) -> list[Network]:
    """The Pareto front in speed and robustness, within each runtime."""
    return [network for network in candidates if not any(other.beats(network) for other in candidates)]


def _network(run: ReportData, rows: pd.DataFrame) -> Network:
    """From the first of these configurations. If several families share it, from one that tested it."""
    shared = list(rows[rows["config_id"] == rows["config_id"].iloc[0]].itertuples())
    models = [run.trained(row.family, row.config_id) for row in shared]
    row = shared[0]
    return Network(
        model=max(models, key=lambda model: len(model.evaluated)),
        row=row,
        latency=Latency(row.latency_ms, row.latency_runtime),
        robustness=getattr(row, robustness_metric(run).column),
        reaches_z=bool(reaches(row.clean_accuracy, run.minimum)),
    )
