"""What a spec, the tables and the report need to know of a task. The tasks themselves are in `tasks/`."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from raysearch.spec.spec import Spec

DEFAULT_TASK = "classification"
TASKS = {
    "classification": "raysearch.tasks.classification.spec:CLASSIFICATION",
    "detection": "raysearch.tasks.detection.spec:DETECTION",
}
"""By the value of `task`: where its `TaskSpec` is. Tasks are found by name, so nothing else imports one."""


@dataclass(frozen=True, kw_only=True)
class TaskSpec:
    """A task's names, defaults and checks. It needs no torch, so that a run can be read without it."""

    runtime: str
    """The `module:class` of its `TaskRuntime`, which has the data, the model and the loss."""
    check: "Callable[[Spec], None]"
    """Raises `SpecError` for a setting that does not apply to this task."""
    score: str
    """What stands in the `accuracy` columns, for a sentence."""
    corruption_score: str
    """The name of that score's mean over the 75 cells of Common Corruptions."""
    counts_errors: bool
    """Whether each image is right or wrong, so that error rates, mCE and guessing mean something."""
    outcome_bytes: float = 0
    """What one image's outcome under one condition takes on disk, if that is worth counting."""
    counted: str = "image"
    """What a class's size counts."""
    overview_columns: tuple[str, ...] = ()
    """Its own columns of `summary` that `Results.overview` shows."""
    own_evaluations: tuple[str, ...] = ()
    """The kinds of evaluation that suit it, besides those that suit every task."""
    built_in_data: tuple[str, ...] = ()
    has_official_corruptions: bool = False
    """Whether published files of corrupted test images exist. Otherwise corruptions are generated."""
    published_corruptions: str = "the official files"
    """What published figures under corruptions were measured on."""
    models_preprocess: bool = False
    """Whether its models normalise and resize their images themselves."""
    describe_images: Callable[[tuple[int, int, int]], str] | None = None
    """From the data's shape to a sentence for `plan`, unless every image simply has that shape."""
    libraries: tuple[str, ...] = ()
    """Further libraries whose versions the manifest records."""
    defaults: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By group, the settings whose usual default does not apply."""

    def named(self, title: str) -> str:
        """One of raysearch's own titles, such as `clean accuracy`, in this task's words."""
        return title.replace("accuracy", self.score)


def task_spec(name: str) -> TaskSpec:
    """The `TaskSpec` of one of the `TASKS`. Finding it imports no torch."""
    found: TaskSpec = pkgutil.resolve_name(TASKS[name])
    return found


def known_task(name: Any) -> Any:
    if name not in list(TASKS):
        raise ValueError(f"should be {' or '.join(map(repr, TASKS))}")
    return name


def refusal_of_analyses(names: tuple[str, ...], task: str) -> str:
    return f"{', '.join(names)}: the analyses are written for classifiers, and not for `task: {task}`"
