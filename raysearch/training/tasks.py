"""The tasks, by the value of `task`."""

from raysearch.spec.tasks import TaskName
from raysearch.training.classification import CLASSIFICATION
from raysearch.training.task import VisionTask


def task_named(name: TaskName) -> VisionTask:
    if name == "classification":
        return CLASSIFICATION
    from raysearch.training.detection import detection_task  # Importing torchvision takes a second.

    return detection_task()
