"""The search of a folder of images: its run folder, its saved plan, and the user's `--set` on a plan."""

import copy
import json
import os
from dataclasses import dataclass, replace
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
from raysearch.store.run import PLAN, SPEC, check_edition, open_run

DATA_FILES = (".parquet", ".npz", ".csv", ".tsv", ".jsonl")


def holds_images(source: object) -> bool:
    """Whether a command's SPEC is labelled images, and neither a search-space file nor a run."""
    if not isinstance(source, str | os.PathLike):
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
        naming_the_run = [assignment for assignment in overrides if _key(assignment)[0] in ("name", "data")]
        spec = load_spec(_named_after(source, my_images()), naming_the_run)
        return cls(source, search_folder(spec, out), overrides)

    @classmethod
    def of_planned_run(cls, source: object, overrides: list[str]) -> "FolderSearch | None":
        """None unless the source is a run folder whose last run followed its plan."""
        if not isinstance(source, str | os.PathLike) or not os.path.isfile(os.path.join(source, PLAN)):
            return None
        folder = Folder(source)
        saved, _ = open_run(folder)
        search = cls(saved.data.source, folder, [])
        plan = search.saved_plan()
        if plan is None or search.spec(plan).model_dump() != with_descriptions(saved).model_dump():
            return None
        if any(key[0] == "data" for key in map(_key, overrides)):
            search_folder(load_spec(plan, overrides), source)  # It refuses other images.
        return replace(search, overrides=overrides)

    @property
    def set_keys(self) -> list[tuple[str, ...]]:
        return list(map(_key, self.overrides))

    def sets(self, *key: str) -> bool:
        """Whether a `--set` gives this key, a key inside it, or a group that holds it."""
        return any(given[: len(key)] == key[: len(given)] for given in self.set_keys)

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
        if self.folder.local:  # Its relative paths then start at the file.
            plan = given_values(self.folder.local / PLAN)
        else:
            plan = given_values(parse(content, PLAN))
        plan["data"]["source"] = self.images
        return plan

    def new_plan(self, plan: Plan) -> Plan:
        """A plan that has no run yet, on these images."""
        return _named_after(self.images, plan)

    def with_named_families(self, plan: Plan) -> Plan:
        """With each family that a `--set` edits, and without backbones if one gives the model."""
        plan = copy.deepcopy(plan)
        if self.sets("model") and not self.sets("families", BACKBONES):
            plan.get("families", {}).pop(BACKBONES, None)
        for key in self.set_keys:
            if key[0] == "families" and len(key) > 1 and key[1] in steps.FAMILIES:
                steps.add_family(key[1], plan)
        return plan

    def spec(self, plan: Plan) -> Spec:
        spec = load_spec(self._ready_for_overrides(plan), self.overrides)
        check_edition(spec, self.folder)
        return with_descriptions(spec)

    def with_overrides(self, plan: Plan) -> Plan:
        """As it is saved: with `--set` applied, and its paths absolute."""
        return given_values(self._ready_for_overrides(plan), self.overrides)

    def _ready_for_overrides(self, plan: Plan) -> Plan:
        """With nothing that needs backbones, if there will be none."""
        plan = self.with_named_families(plan)
        document = Document.of(plan, "the plan")
        for assignment in self.overrides:
            document.override(assignment)
        families = document.values.get("families")
        if isinstance(families, dict) and families.get(BACKBONES) is not None:
            return plan

        for family in filter(None, plan.get("families", {}).values()):
            if family.get(BASED_ON) == BACKBONES:
                del family[BASED_ON]
                family.pop(RANK, None)
        minimum = plan.get("selection", {}).get("min_clean_accuracy")
        if isinstance(minimum, str):
            plan["selection"]["min_clean_accuracy"] = minimum.replace(BACKBONES, BASELINE)
        return plan


def _key(assignment: str) -> tuple[str, ...]:
    return tuple(assignment.partition("=")[0].strip().split("."))


def _named_after(source: str, plan: Plan) -> Plan:
    images = Path(source)
    name = images.resolve().name if images.is_dir() else images.stem
    printable = "".join(filter(str.isprintable, name))[:100]
    return plan | {"name": printable or plan["name"], "data": plan["data"] | {"source": source}}
