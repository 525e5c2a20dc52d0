"""`raysearch.tables.Ledger`, which is now `raysearch.state.RunState`."""

from raysearch.evaluation.base import Evaluation
from raysearch.evaluation.jobs import Subject
from raysearch.spec.trial import Trial
from raysearch.state import EvaluationPlan, RunState
from raysearch.store.records import Records, Score


class Wanted:
    def __init__(self, plan: EvaluationPlan) -> None:
        def of_kind(kind: str) -> list[Evaluation]:
            return [evaluation for evaluation in plan.for_final_stage if evaluation.kind == kind]

        self.labels, self.for_selection = plan.labels, plan.selection_parts
        self.cells, self.attacks, self.analyses = map(of_kind, ("corruption", "attack", "analysis"))


class Ledger(RunState):
    @property
    def wanted(self) -> Wanted:
        return Wanted(self.plan)

    def gather(self) -> None:
        self.find_configurations()

    def refresh(self, trial: Trial) -> None:
        """Read what a `Bench` has written since."""
        self.records = Records(self.folder)

    def shards(self, subject: Subject, attack: Evaluation) -> list[Score]:
        return self.scores(subject, attack)
