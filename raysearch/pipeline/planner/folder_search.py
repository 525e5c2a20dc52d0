"""The search of a folder of images: its run folder, its saved plan, and the user's `--set` on a plan."""

import copy
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from raysearch.pipeline.destination import Location, search_folder
from raysearch.pipeline.planner import steps
from raysearch.pipeline.planner.steps import Plan
from raysearch.spec import BASELINE, Spec, load_spec
from raysearch.spec.document import Document, parse
from raysearch.spec.load import given_values
from raysearch.spec.shipped import BACKBONES, my_images
from raysearch.spec.space import BASED_ON, RANK
from raysearch.store.description import with_descriptions
from raysearch.store.folder import Folder
from raysearch.store.run import PLAN, SPEC

DATA_FILES = (".parquet", ".npz", ".csv", ".tsv", ".jsonl")


def holds_images(source: object) -> bool:
    """Whether a command's SPEC is labelled images, and neither a search-space file nor a run."""
    if isinstance(source, Mapping) or not isinstance(source, str | os.PathLike):
        return False
    path = Path(source)
    if not os.path.isdir(path):
        return path.suffix.lower() in DATA_FILES
    is_run = (path / SPEC).exists() or (path / "scores" / "data").is_dir()
    return not is_run and any(path.iterdir())


@dataclass(frozen=True)
class FolderSearch:
    """Where the images are, where their run goes, and what the user has set."""

    images: str
    folder: Folder
    overrides: list[str]

    @classmethod
    def find(cls, images: Path, out: Location | None, overrides: list[str]) -> "FolderSearch":
        source = str(images.absolute())
        of_place = [assignment for assignment in overrides if _key(assignment)[0] in ("name", "data")]
        spec = load_spec(_named_after(source, my_images()), of_place)
        return cls(source, search_folder(spec, out), overrides)

    def sets(self, *key: str) -> bool:
        """Whether a `--set` gives this key, a key inside it, or a group that holds it."""
        return any(given[: len(key)] == key[: len(given)] for given in map(_key, self.overrides))

    @property
    def has_unplanned_run(self) -> bool:
        """Whether its run was made from a file or by an earlier version. It goes on with its own spec."""
        return not self.folder.read(PLAN) and bool(self.folder.read(SPEC))

    @property
    def overrides_with_source(self) -> list[str]:
        """For a saved spec, whose images may have moved."""
        return [f"data.source={json.dumps(self.images, ensure_ascii=False)}", *self.overrides]

    def saved_plan(self) -> Plan | None:
        """As the user may have edited it."""
        content = self.folder.read(PLAN)
        if not content:
            return None
        plan = given_values(self.folder.local / PLAN if self.folder.local else parse(content, PLAN))
        plan["data"]["source"] = self.images
        return plan

    def new_plan(self, plan: Plan) -> Plan:
        """A plan that has no run yet, on these images. It has no backbones if the user names the model."""
        plan = _named_after(self.images, plan)
        if self.sets("model"):
            del plan["families"][BACKBONES]
        return plan

    def spec(self, plan: Plan) -> Spec:
        return with_descriptions(load_spec(self._ready_for_overrides(plan), self.overrides))

    def with_overrides(self, plan: Plan) -> Plan:
        """As it is saved: with `--set` applied, and its paths absolute."""
        return given_values(self._ready_for_overrides(plan), self.overrides)

    def _ready_for_overrides(self, plan: Plan) -> Plan:
        """With each family that a `--set` edits, and with nothing that needs backbones if there are none."""
        plan = copy.deepcopy(plan)
        for key in map(_key, self.overrides):
            if key[0] == "families" and key[1:] and key[1] in steps.FAMILIES:
                steps.add_family(key[1], plan)
        document = Document.of(plan, "the plan")
        for assignment in self.overrides:
            document.override(assignment)
        families = document.values.get("families")
        if isinstance(families, dict) and families.get(BACKBONES) is not None:
            if BACKBONES in plan["families"]:  # A base comes before what is based on it.
                plan["families"] = {BACKBONES: None} | plan["families"]
            return plan

        for family in filter(None, plan.get("families", {}).values()):
            if family.get(BASED_ON) == BACKBONES:
                del family[BASED_ON]
                family.pop(RANK, None)
        z = plan.get("selection", {}).get("min_clean_accuracy")
        if isinstance(z, str):
            plan["selection"]["min_clean_accuracy"] = z.replace(BACKBONES, BASELINE)
        return plan


def _key(assignment: str) -> tuple[str, ...]:
    return tuple(assignment.partition("=")[0].strip().split("."))


def _named_after(source: str, plan: Plan) -> Plan:
    images = Path(source)
    name = images.resolve().name if images.is_dir() else images.stem
    printable = "".join(filter(str.isprintable, name))[:100]
    return plan | {"name": printable or plan["name"], "data": plan["data"] | {"source": source}}
