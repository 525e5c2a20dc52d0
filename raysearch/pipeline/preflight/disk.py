"""Whether a run fits on its disk."""

from raysearch.errors import InputError
from raysearch.store.folder import Folder

CHECKPOINTS_AT_ONCE = 16
SCORE_BYTES = 32 * 1024


def disk_needed(trials: int, weight_bytes: int) -> int:
    """Every trial's weights, and checkpoints in flight: weights, up to two optimiser states, and a draft."""
    return trials * (weight_bytes + SCORE_BYTES) + min(trials, CHECKPOINTS_AT_ONCE) * 4 * weight_bytes


def check_room(folder: Folder, needed: int) -> None:
    free = folder.make_room(needed)
    if free is not None and free < needed:
        raise InputError(
            f"The run needs about {needed / 1e9:.2f} GB and {folder} has {free / 1e9:.2f} GB free. "
            "Make room, or choose another `--out`."
        )
