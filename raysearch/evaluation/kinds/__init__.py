"""The kinds of evaluation. A new one is a subclass of `Evaluation`, and an entry here."""

from raysearch.evaluation.base import Evaluation
from raysearch.evaluation.kinds.analysis import AnalysisEvaluation
from raysearch.evaluation.kinds.attack import AttackEvaluation
from raysearch.evaluation.kinds.balanced import BalancedEvaluation
from raysearch.evaluation.kinds.boxes import BoxesEvaluation
from raysearch.evaluation.kinds.corruption import CorruptionEvaluation
from raysearch.evaluation.kinds.gaussian import GaussianEvaluation
from raysearch.evaluation.kinds.mistakes import MistakesEvaluation
from raysearch.evaluation.kinds.samples import SamplesEvaluation
from raysearch.evaluation.kinds.selection_corruption import SelectionCorruptionEvaluation
from raysearch.evaluation.kinds.shifted import ShiftedEvaluation

KINDS: dict[str, type[Evaluation]] = {
    evaluation.kind: evaluation
    for evaluation in (
        GaussianEvaluation,
        BoxesEvaluation,
        SamplesEvaluation,
        MistakesEvaluation,
        ShiftedEvaluation,
        SelectionCorruptionEvaluation,
        CorruptionEvaluation,
        BalancedEvaluation,
        AttackEvaluation,
        AnalysisEvaluation,
    )
}
"""In the order of the final stage: quick and widely useful work first, so that a stopped run shows most."""
