"""What the models of a run do: classify images, or detect the objects in them."""

from dataclasses import dataclass, field
from typing import Any, Literal

from raysearch.spec.data import BUILT_IN_DATA

TaskName = Literal["classification", "detection"]


@dataclass(frozen=True)
class TaskTerms:
    """What the spec, the tables and the report need to know of a task. `VisionTask` has what needs torch."""

    score: str
    """What stands in the `accuracy` columns, for a sentence."""
    corruption_score: str
    """Its mean over the 75 cells of Common Corruptions."""
    counted: str
    """What a class has so many of."""
    counts_errors: bool
    """Whether each image is right or wrong, so that error rates, mCE and guessing mean something."""
    built_in_data: tuple[str, ...]
    published_corruptions: str
    """What published figures under corruptions were measured on."""
    export_ending: str
    """For a suggested command."""
    defaults: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By group, the settings whose usual default does not apply."""

    def named(self, title: str) -> str:
        """One of raysearch's own titles, such as `clean accuracy`, in this task's words."""
        return title.replace("accuracy", self.score)


TERMS: dict[TaskName, TaskTerms] = {
    "classification": TaskTerms(
        score="accuracy",
        corruption_score="corruption accuracy",
        counted="image",
        counts_errors=True,
        built_in_data=BUILT_IN_DATA,
        published_corruptions="the official files",
        export_ending=".pt2",
    ),
    "detection": TaskTerms(
        score="mAP",
        corruption_score="mPC",
        counted="object",
        counts_errors=False,
        built_in_data=("coco",),
        published_corruptions="images that were corrupted at another size",
        export_ending=".safetensors",
        defaults={"train": {"crop": False}, "final": {"attacks": []}},
    ),
}
