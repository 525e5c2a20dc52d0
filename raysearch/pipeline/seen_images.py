"""The images that trained or chose a run's models, for their exports."""

import contextlib

from raysearch.data.kept import seen_by_models
from raysearch.errors import InputError
from raysearch.evaluation.models import DATA
from raysearch.pipeline.preflight.manifest import read_data
from raysearch.results.run_state import RunState
from raysearch.store.splits import SeenImages, read_splits


def seen_images(state: RunState) -> SeenImages | None:
    """None for a run of format 1 or 2 whose data has changed or gone."""
    score = state.score(DATA, state.plan.training_images)
    details = score.details if score else {}
    if "chose" in details:
        return SeenImages(
            trained=details["identities"],
            chose=details["chose"],
            trained_sketches=details["trained_sketches"],
            chose_sketches=details["chose_sketches"],
            splits=read_splits(state.folder),
        )
    # Formats 1 to 3 recorded less, but their data may still be at hand.
    with contextlib.suppress(InputError):
        dataset = read_data(state.spec, state.folder, download=False)
        saved = state.manifest.data.fingerprints
        if all(dataset.split(name).fingerprint == saved[name] for name in ("train", "validation")):
            seen = seen_by_models(dataset.listings, state.spec)
            return seen.model_copy(update={"splits": dataset.recorded})
    return SeenImages(trained=details["identities"]) if details else None
