"""The images that trained or chose a run's models, for their exports."""

from raysearch.evaluation.models import DATA
from raysearch.results.run_state import RunState
from raysearch.store.splits import SeenImages


def seen_images(state: RunState) -> SeenImages | None:
    """None for a run of format 1 or 2 whose data has changed or gone."""
    score = state.score(DATA, state.plan.training_images)
    return SeenImages(trained=score.details["identities"]) if score else None
