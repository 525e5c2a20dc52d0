"""Other tools' views of a run's training. Each library is imported only once it is asked for."""

from raysearch.spec import Spec
from raysearch.store.folder import Folder
from raysearch.trackers.base import TrackedTrial, Tracker
from raysearch.trackers.to_mlflow import MlflowTracker
from raysearch.trackers.to_tensorboard import TensorBoardTracker

__all__ = ["TrackedTrial", "Tracker", "trackers_for"]


def trackers_for(spec: Spec, folder: Folder) -> list[Tracker]:
    trackers: list[Tracker] = [TensorBoardTracker(folder)] if spec.tracking.tensorboard else []
    if spec.tracking.mlflow:
        trackers.append(MlflowTracker(spec.tracking.mlflow, spec.name, folder))
    return trackers
