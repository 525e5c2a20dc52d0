"""Classification's names, defaults and checks. No torch."""

from raysearch.spec.data import BUILT_IN_DATA
from raysearch.spec.problems import SpecError
from raysearch.spec.recipe import RetinaNet
from raysearch.spec.spec import Spec
from raysearch.spec.tasks import TaskSpec


def check(spec: Spec) -> None:
    for path, model in spec.models_by_key():
        if model.retinanet != RetinaNet():
            raise SpecError((*path, "retinanet"), "needs `task: detection`")


CLASSIFICATION = TaskSpec(
    runtime="raysearch.tasks.classification.runtime:Classification",
    check=check,
    score="accuracy",
    corruption_score="corruption accuracy",
    counts_errors=True,
    own_evaluations=("mistakes", "balanced", "attack", "analysis"),
    built_in_data=BUILT_IN_DATA,
    has_official_corruptions=True,
)
