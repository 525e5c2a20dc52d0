"""Bringing what earlier versions saved up to date. No other module asks which version saved something.

A run records three numbers. This module turns each into plain settings when the run is opened, and writes
nothing. `tests/fixtures` has a run of each format.

| Number | Where | Stands for |
|---|---|---|
| `format` | `manifest.json` | `Contents`: what the folder holds |
| `defaults`, the edition | `manifest.json` and `spec.yaml` | `Conventions`: how the run works |
| `data.rules` | `spec.yaml` | `DataConventions`: how its data is read and split |

Only a saved run may go on under former conventions (`check_goes_on`), or be compared on its own splits
(`SavedRules`).

Whatever else an older run lacks is treated as it would be if a run of today had lost it. So splits without a
record are worked out from the data again (`pipeline.preflight.earlier_splits`), and so are the images behind
a model (`pipeline.seen_images`, `data.seen`).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from raysearch.errors import InputError

FORMAT = 4
DATA_RULES = 2

Defaults = Mapping[str, Mapping[str, Any]]
"""Values of settings, by the name of the class that declares them and then by their own."""

FORMER_DEFAULTS: list[Defaults] = [
    {
        "Data": {"rules": 1},
        "Train": {"lr": 0.1},
        "Search": {"confirm": None},
        "Selection": {"metric": "relative", "min_clean_accuracy": "baseline - 0.5%"},
        "Corruptions": {"normalize_by": None},
    },
    {},  # Edition 3 changed only `Conventions`.
]
"""For edition 1, 2 and so on: the defaults that the next edition changed."""


@dataclass(frozen=True)
class Contents:
    """What a run folder holds. Today it holds all of these."""

    has_sealed_manifest: bool
    has_recorded_splits: bool
    """Without the record, the splits were made before near copies were looked for."""
    lists_choosing_images: bool
    """Whether the record of the training images also lists those that chose among the models."""
    has_tested_base: bool
    """Whether the final stage measured the configuration that the overall pick is `based_on`."""


@dataclass(frozen=True)
class Conventions:
    """How a run works where its settings do not say. It keeps those that it began with."""

    defaults: Defaults
    """Those that differ from today's."""
    reads_descriptions: bool
    """Whether an export's description gives its size, normalisation and classes."""
    checks_given_models: bool
    """Whether a given model is refused if its normalisation is unknown, or its outputs show it is misfed."""
    pictures_damage: bool
    """Whether the final stage keeps pictures of images that a corruption spoils."""
    has_network_rates: bool
    """Whether the default learning rate depends on which network is fine-tuned."""
    crops_as_model: bool
    """Whether a search frames its images as its pretrained model does. Trial ids hold the framing."""
    shortens_mix_labels: bool
    """Whether a long `one_of` is labelled by its number of choices."""
    has_former_models: bool
    """Whether models take red first, with the mean and deviation that an image processor lists.

    Their heads are then not matched to the classes by name, and whatever they give is taken for logits.
    """


@dataclass(frozen=True)
class DataConventions:
    """How a run reads and splits its data. A new run does all of these."""

    keeps_subjects_together: bool
    """Otherwise images are held out by position, and no copies, patients or clips are looked for."""
    reads_implied_splits: bool
    """Those of lists such as `train.txt`, and of the folders in a table's paths."""
    merges_spellings: bool
    """Whether `cat` and `Cat` are one class."""
    refuses_unclear_labels: bool
    """Those of a table among class folders. Otherwise it gets a warning."""
    finds_bit_depth: bool
    """Otherwise a 16-bit image is taken to use all 16."""
    scales_boxes: bool
    """Where a label file states another size than the image has."""
    drops_parent_categories: bool
    """Those of a COCO file that have no boxes."""


@dataclass(frozen=True)
class Edition:
    """The two numbers in a spec that stand for its conventions."""

    defaults: int
    data_rules: int


class SavedRules(int):
    """A `data.rules` that was read from a saved run, in order to test its models on its own test images."""


def current_edition() -> Edition:
    return Edition(defaults=len(FORMER_DEFAULTS) + 1, data_rules=DATA_RULES)


def contents_of(run_format: int) -> Contents:
    return Contents(
        has_sealed_manifest=run_format >= 2,
        has_recorded_splits=run_format >= 4,
        lists_choosing_images=run_format >= 4,
        has_tested_base=run_format >= 4,
    )


def conventions_of(edition: int) -> Conventions:
    return Conventions(
        defaults=_defaults_of(edition),
        reads_descriptions=edition >= 2,
        checks_given_models=edition >= 2,
        pictures_damage=edition >= 2,
        has_network_rates=edition >= 3,
        crops_as_model=edition >= 3,
        shortens_mix_labels=edition >= 3,
        has_former_models=edition < 3,
    )


def data_conventions_of(rules: int) -> DataConventions:
    return DataConventions(
        keeps_subjects_together=rules >= 2,
        reads_implied_splits=rules >= 2,
        merges_spellings=rules >= 2,
        refuses_unclear_labels=rules >= 2,
        finds_bit_depth=rules >= 2,
        scales_boxes=rules >= 2,
        drops_parent_categories=rules >= 2,
    )


def first_defaults(group: str) -> Mapping[str, Any]:
    """Those of a class of settings that have changed, as they were at first. Ids leave these values out."""
    return _defaults_of(1).get(group, {})


def _defaults_of(edition: int) -> Defaults:
    defaults: dict[str, dict[str, Any]] = {}
    for changes in reversed(FORMER_DEFAULTS[edition - 1 :]):
        for group, values in changes.items():
            defaults.setdefault(group, {}).update(values)
    return defaults


def upgrade_manifest(values: dict[str, Any], file: str) -> dict[str, Any]:
    """A manifest's values as today's `Manifest` takes them. Raises `InputError` for a later version's."""
    if values["format"] > FORMAT:
        raise InputError(
            f"{file} has format {values['format']}, and this raysearch reads up to {FORMAT}. "
            "Upgrade raysearch."
        )
    return {"defaults": 1} | values  # Formats 1 and 2 had the first edition, and did not say so.


def upgrade_launched_spec(values: dict[str, Any]) -> dict[str, Any]:
    """The spec in a launch's record, which has no manifest beside it to give the edition."""
    return {"defaults": 1} | values


def upgrade_architecture(values: dict[str, Any]) -> dict[str, Any]:
    """What a trial's weights hold of its `transformers` network. Format 3 gave the size as one side."""
    side = values["size"]
    if isinstance(side, int):
        return values | {"size": (side, side)}
    return values


def has_numbers_in_quotes(saved_spec: Mapping[str, Any]) -> bool:
    """Whether a run wrote this spec before `data.columns` existed.

    Those versions read every parameter as a number if they could, and saved it in quotes.
    """
    return "columns" not in saved_spec["data"]


def earliest_edition(defaults: int) -> Edition:
    """For a run whose manifest has these `defaults`, and whose own `data.rules` are lost."""
    return Edition(defaults, data_rules=1 if defaults <= 2 else DATA_RULES)


def check_goes_on(wanted: Edition, saved: Edition, folder: str) -> None:
    """Refuse former conventions, unless the run in this folder has them already.

    `saved` is today's edition where the folder holds no run.
    """
    today = current_edition()
    given = []
    assignments = []
    if wanted.defaults < saved.defaults:
        given.append(f"`defaults: {wanted.defaults}`")
        assignments.append(f"--set defaults={saved.defaults}")
    if wanted.data_rules < saved.data_rules:
        given.append(f"`data.rules: {wanted.data_rules}`")
        assignments.append(f"--set data.rules={saved.data_rules}")
    if not given:
        return
    if wanted.data_rules < today.data_rules:
        fault = "copies of training images could be tested"
    else:
        fault = "some models could get the wrong pixels or learning rate"
    raise InputError(
        f"{' and '.join(given)} can only go on with a run that an earlier version saved so, and {folder} "
        f"holds none. In a new run, {fault}. Remove that from the spec, or add {' '.join(assignments)}."
    )
