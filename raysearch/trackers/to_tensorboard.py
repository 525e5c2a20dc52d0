"""Event files in the run folder, a subfolder for each trial."""

import re
from collections.abc import Mapping
from typing import Any

from raysearch.store.folder import Folder
from raysearch.trackers.base import TrackedTrial

NAME_LENGTH = 50


class TensorBoardTracker:
    name = "TensorBoard"

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._writers: dict[str, Any] = {}

    def log(self, trial: TrackedTrial, epoch: int, figures: Mapping[str, float]) -> None:
        if trial.trial_id not in self._writers:
            self._writers[trial.trial_id] = self._open(trial)
        for name, value in figures.items():
            self._writers[trial.trial_id].add_scalar(name, value, epoch)

    def end(self, trial: TrackedTrial, epoch: int, scores: Mapping[str, float], status: str) -> None:
        self.log(trial, epoch, scores)
        self._writers.pop(trial.trial_id).close()

    def close(self) -> None:
        while self._writers:
            self._writers.popitem()[1].close()

    def _open(self, trial: TrackedTrial) -> Any:
        from tensorboardX import SummaryWriter

        words = re.sub(r"[^\w.]+", "_", str(trial))[:NAME_LENGTH]
        name = f"tensorboard/{words}_{trial.trial_id}"
        for earlier in self._folder.sizes(name):  # Their epochs come again.
            self._folder.delete(earlier)
        return SummaryWriter(f"{self._folder.location}/{name}", flush_secs=5)
