"""The whole search-space file."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from raysearch.spec.augment import OneOf
from raysearch.spec.configuration import Configuration, describe
from raysearch.spec.corruptions import own_functions
from raysearch.spec.data import Data
from raysearch.spec.final import Final
from raysearch.spec.problems import KeyPath, SpecError
from raysearch.spec.rates import default_rate
from raysearch.spec.recipe import DEFAULT_MODEL, HUB, LOCAL_DIR, MODEL_FILES, Model, Train
from raysearch.spec.search import MOST_PICK_SEEDS, PICK_SEEDS, Confirm, Resources, Search, Selection, Tracking
from raysearch.spec.space import BASED_ON, Space
from raysearch.spec.tasks import DEFAULT_TASK, TASKS, TaskSpec, known_task, task_spec
from raysearch.spec.threshold import BASELINE, ORIGINAL
from raysearch.spec.values import Count, Settings, Whole, as_list
from raysearch.upgrade import Conventions, Edition, conventions_of, current_edition

LISTED_CHOICES = 3
"""A label lists this many choices of a `one_of`."""


def _printable(name: str) -> str:
    if not name.isprintable():
        raise ValueError("should be one line of text")
    return name


Name = Annotated[
    str, Field(min_length=1, max_length=100, coerce_numbers_to_str=True), AfterValidator(_printable)
]
Seed = Annotated[Whole, Field(ge=0, lt=2**32)]


class Spec(Settings):
    """A search-space file. `load_spec` makes one, and adds the checks of `spec.checks`."""

    version: Literal[1] = 1
    defaults: Count = Field(default_factory=lambda: current_edition().defaults)
    """A run writes this, to keep the defaults that it began with. Leave it out of your own file."""
    name: Name = "search"
    """By default the file's name."""
    task: Annotated[str, BeforeValidator(known_task)] = DEFAULT_TASK
    """With `detection` the data has boxes, and mAP stands wherever an accuracy does."""
    data: Data
    model: Model = DEFAULT_MODEL
    """The baseline's model, and that of every family which gives none."""
    train: Train = Train()
    seeds: Annotated[tuple[Seed, ...], BeforeValidator(as_list), Field(min_length=1)] = (0,)
    families: dict[Name, dict[str, Any]] = Field(default_factory=dict)
    """What to search, by name: each gives `model`, `augment`, `train` or `based_on`. A list is an axis."""
    search: Search = Search()
    selection: Selection = Selection()
    final: Final = Final()
    references: dict[Name, Model] = Field(default_factory=dict)
    """Models trained elsewhere, by name. They meet the final stage and are never selected."""
    resources: Resources = Resources()
    tracking: Tracking = Tracking()
    code: str | None = None
    """The folder that holds the user's modules; by default the file's own."""

    @model_validator(mode="before")
    @classmethod
    def _with_defaults_of_task(cls, values: Any) -> Any:
        # A list, since a wrong value may not be hashable.
        if not isinstance(values, dict) or values.get("task") not in list(TASKS):
            return values
        for group, defaults in task_spec(values["task"]).defaults.items():
            given = values.get(group, {})
            if isinstance(given, dict):
                values = values | {group: defaults | given}
        return values

    @field_validator("families", mode="before")
    @classmethod
    def _without_removed(cls, families: Any) -> Any:
        if not isinstance(families, dict):
            return families
        return {name: family for name, family in families.items() if family is not None}

    @field_validator("references", mode="before")
    @classmethod
    def _bare_names_are_timm(cls, references: Any) -> Any:
        if not isinstance(references, dict):
            return references
        return {name: _reference(model) for name, model in references.items()}

    @property
    def task_spec(self) -> TaskSpec:
        return task_spec(self.task)

    _saved_rules: int | None = None

    @property
    def edition(self) -> Edition:
        return Edition(self.defaults, self.data.rules)

    @property
    def splits_as_a_given_run(self) -> bool:
        """Whether `data.rules` are those of a saved run whose models this compares."""
        return self._saved_rules == self.data.rules

    @property
    def conventions(self) -> Conventions:
        return conventions_of(self.defaults)

    @property
    def is_audit(self) -> bool:
        """Whether this run has no trials, and only scores its references."""
        return bool(self.references) and not self.families

    @property
    def used_splits(self) -> tuple[str, ...]:
        """Without trials, nothing is trained or selected."""
        if not self.spaces:
            return ("test",)
        return ("train", "validation", "test")

    @property
    def has_original(self) -> bool:
        return bool(self.model.weights)

    @property
    def seed_count(self) -> int:
        """How many seeds the overall pick and the baseline end with."""
        confirm = self.search.confirm
        if confirm is None:
            return len(self.seeds)
        wanted = confirm.seeds if isinstance(confirm, Confirm) else PICK_SEEDS
        return max(wanted, len(self.seeds))

    @property
    def further_seeds(self) -> list[int]:
        """The lowest that bring `seeds` up to `seed_count`."""
        return self._seeds_up_to(self.seed_count)

    @property
    def most_further_seeds(self) -> list[int]:
        """With those that follow under `confirm: pick` if the first leave the gain open."""
        if self.search.confirm == "pick" and self.further_seeds:
            return self._seeds_up_to(MOST_PICK_SEEDS)
        return self.further_seeds

    def _seeds_up_to(self, count: int) -> list[int]:
        unused = [seed for seed in range(count) if seed not in self.seeds]
        return unused[: count - len(self.seeds)]

    @property
    def finished_models(self) -> dict[str, Model]:
        """What is scored without training, by name: the original if there is one, then the references."""
        if self.has_original:
            return {ORIGINAL: self.model, **self.references}
        return dict(self.references)

    @property
    def audited_models(self) -> dict[str, Model]:
        """The given models that the run is about. A search has none: its references only stand beside it."""
        return dict(self.references) if self.is_audit else {}

    @property
    def leading_models(self) -> list[str]:
        """The names of the given models that the data is fitted to: the audited ones, or the original."""
        if self.audited_models:
            return list(self.audited_models)
        return [ORIGINAL] if self.has_original else []

    def with_paths(self, paths: Mapping[str, str]) -> Self:
        """The same spec, with the files of these `finished_models` at other paths."""
        moved = {name: self.finished_models[name].with_path(path) for name, path in paths.items()}
        return self.with_models(moved)

    def with_models(self, models: Mapping[str, Model]) -> Self:
        """The same spec, with these in place of the `finished_models` of their names."""
        references = dict(models)
        model = self.model
        if self.has_original and ORIGINAL in references:
            model = references.pop(ORIGINAL)
        spec = self.model_copy(update={"model": model, "references": self.references | references})
        if model != self.model:  # The configurations hold the model, and a copy keeps what was cached.
            for cached in ("spaces", "examples"):
                vars(spec).pop(cached, None)
            for space in spec.spaces.values():
                space.check()
        return spec

    @cached_property
    def spaces(self) -> dict[str, Space]:
        """Each family's space, the baseline's first."""
        if self.is_audit:
            return {}
        shared_train = self.train.model_dump(exclude_unset=True)
        spaces: dict[str, Space] = {}
        for name, family in {BASELINE: {}, **self.families}.items():
            base = _base_of(name, family, spaces)
            spaces[name] = Space(
                name, family, self.model, shared_train, self.conventions.defaults, self.default_rate, base
            )
        return spaces

    @property
    def default_rate(self) -> Callable[[Model, Train], float]:
        """The learning rate of a model and a recipe that sets none."""
        by_network = self.task == DEFAULT_TASK and self.conventions.has_network_rates
        return partial(default_rate, by_network=by_network)

    @cached_property
    def examples(self) -> list[Configuration]:
        """A few configurations that between them hold every value of every axis."""
        return [example for space in self.spaces.values() for example in space.examples()]

    @property
    def trained_models(self) -> list[Model]:
        """Each model that some trial trains, the shared one first."""
        return list(dict.fromkeys(example.model for example in self.examples))

    @property
    def model_names(self) -> str:
        """The `trained_models`, for a sentence."""
        return ", ".join(dict.fromkeys(map(str, self.trained_models)))

    def models_by_key(self) -> Iterator[tuple[KeyPath, Model]]:
        """Each model that is trained or scored, with the key at which the file gives it."""
        for family, space in self.spaces.items():
            key: KeyPath = ("model",) if family == BASELINE else ("families", family, "model")
            for example in space.examples():
                yield key, example.model
        for name, model in self.references.items():
            yield ("references", name), model

    def label(self, configuration: Configuration, shared: tuple[Train, Model] | None = None) -> str:
        """A configuration's name for people: its augmentation, and whatever else is not shared."""
        shared_train, shared_model = shared or (self.train, self.model)
        label = configuration.label(shared_train, shared_model)
        for step in configuration.augment:
            if isinstance(step, OneOf) and len(step.choices) > LISTED_CHOICES and self._has_one_mix:
                label = label.replace(describe((step,)), f"mix of {len(step.choices)}")
        return label

    @cached_property
    def _has_one_mix(self) -> bool:
        """Whether labels need not tell `one_of` steps apart."""
        mixes = {
            repr(step) for example in self.examples for step in example.augment if isinstance(step, OneOf)
        }
        return len(mixes) == 1 and self.conventions.shortens_mix_labels

    @property
    def most_devices(self) -> int:
        return max((example.train.devices for example in self.examples), default=1)

    @property
    def functions(self) -> list[str]:
        """Every `module:function` that the search uses."""
        functions = {model.function for model in self.references.values() if model.function}
        functions.update(own_functions(self.corruption_names))
        for example in self.examples:
            functions.update(example.functions)
        return sorted(functions)

    @property
    def extra_libraries(self) -> list[str]:
        """Those that only some searches import, and that this one's training and scoring need."""
        libraries = list(self.task_spec.libraries)
        if any(model.transformers for _, model in self.models_by_key()):
            libraries.append("transformers")
        return libraries

    @property
    def corruption_names(self) -> list[str]:
        """Those of selection and of the final stage."""
        stages = (self.selection.scored_corruptions, self.final.corruptions)
        return list(dict.fromkeys(name for stage in stages if stage for name in stage.names))

    def budget(self, family: str) -> int:
        """How many configurations a family trains."""
        size = self.spaces[family].size
        if self.search.method == "optuna":
            size = min(size, self.search.trials)
        return int(size)

    @property
    def trial_count(self) -> int:
        """Before any confirming seeds."""
        return sum(map(self.budget, self.spaces)) * len(self.seeds)

    def is_guided(self, family: str) -> bool:
        """Whether Optuna chooses this family's configurations. A list that fits the budget is a grid."""
        space = self.spaces[family]
        is_open = space.size > self.search.trials or any(axis.range for axis in space.axes)
        return self.search.method == "optuna" and is_open


def _base_of(name: str, family: Mapping[str, Any], earlier: Mapping[str, Space]) -> Space | None:
    """The space that a family is `based_on`, among those of the families before it."""
    base = family.get(BASED_ON)
    if base is None:
        return None
    if str(base) not in earlier:
        advice = f"should name a family that comes before this one: {', '.join(earlier)}"
        raise SpecError(("families", name, BASED_ON), advice, base)
    return earlier[str(base)]


def _reference(model: Any) -> Any:
    """A bare name is timm's, and a library's model without `weights` has its published ones."""
    if isinstance(model, str):
        is_file_or_function = model.endswith(MODEL_FILES) or ":" in model
        if model.startswith((HUB, LOCAL_DIR)) or not is_file_or_function:
            model = {"timm": model}
    if isinstance(model, dict) and (model.get("timm") or model.get("torchvision")):
        return {"pretrained": not model.get("weights"), **model}
    return model
