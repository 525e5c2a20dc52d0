"""What every part of the report is written from."""

from dataclasses import dataclass

from raysearch.report.compared_model import ComparedModel
from raysearch.report.decision import Decision
from raysearch.report.inputs import ReportData
from raysearch.report.measures import Measures


@dataclass(frozen=True)
class Findings:
    """A run, its models' test figures, and what was decided from them."""

    run: ReportData
    measures: Measures
    decision: Decision

    @property
    def shown(self) -> ComparedModel | None:
        """The model to ship or, if none is usable, the best there is."""
        return self.decision.model or self.decision.compared
