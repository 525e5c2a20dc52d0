"""What a run must do again because a method was corrected after it was saved."""

from collections import Counter
from collections.abc import Iterator

from raysearch.spec.revisions import Revisions, corrections_since
from raysearch.spec.trial import training_methods
from raysearch.state.run_state import RunState


def corrections(saved: RunState, revisions: Revisions) -> Iterator[str]:
    """A sentence for each method of `saved` that `revisions` has moved on from."""
    trials = {entry.trial.trial_id: entry.trial for entry, _ in saved.rows()}
    trained = Counter(
        method
        for trial in trials.values()
        for method in training_methods(trial.configuration, saved.spec.model)
    )
    planned = (*saved.plan.for_selection, *saved.plan.for_final_stage)
    scored = {method for evaluation in planned for method in evaluation.methods}
    for method in (*trained, *sorted(scored)):
        if revisions.get(method, 1) > saved.manifest.revisions.get(method, 1):
            work = f"its trials ({trained[method]}) train" if method in trained else "its scores are measured"
            reasons = " ".join(corrections_since(saved.manifest.revisions, method))
            yield f"`{method}` has been corrected since this run, so {work} again. {reasons}"
