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

MAX_TRIALS = 100_000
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
    """A search-space file."""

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
        task = values.get("task") if isinstance(values, dict) else None
        for group, defaults in (task_spec(str(task)).defaults if task in list(TASKS) else {}).items():
            if isinstance(given := values.get(group, {}), dict):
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

    @property
    def edition(self) -> Edition:
        return Edition(self.defaults, self.data.rules)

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
        return ("train", "validation", "test") if self.spaces else ("test",)

    @property
    def has_original(self) -> bool:
        return bool(self.model.weights)

    @property
    def seed_count(self) -> int:
        """How many seeds the overall pick and the baseline end with."""
        confirm = self.search.confirm
        wanted = confirm.seeds if isinstance(confirm, Confirm) else PICK_SEEDS if confirm else 0
        return max(wanted, len(self.seeds))

    @property
    def further_seeds(self) -> list[int]:
        """The lowest that bring `seeds` up to `seed_count`."""
        return self._seeds_up_to(self.seed_count)

    @property
    def most_further_seeds(self) -> list[int]:
        """With those that follow under `confirm: pick` if the first leave the gain open."""
        goes_on = self.search.confirm == "pick" and self.further_seeds
        return self._seeds_up_to(MOST_PICK_SEEDS) if goes_on else self.further_seeds

    def _seeds_up_to(self, count: int) -> list[int]:
        return [seed for seed in range(count) if seed not in self.seeds][: count - len(self.seeds)]

    @property
    def finished_models(self) -> dict[str, Model]:
        """What is scored without training, by name: the original if there is one, then the references."""
        return ({ORIGINAL: self.model} if self.has_original else {}) | self.references

    def with_paths(self, paths: Mapping[str, str]) -> Self:
        """The same spec, with the files of these `finished_models` at other paths."""
        return self.with_models(
            {name: self.finished_models[name].with_path(own) for name, own in paths.items()}
        )

    def with_models(self, models: Mapping[str, Model]) -> Self:
        """The same spec, with these in place of the `finished_models` of their names."""
        references = dict(models)
        model = references.pop(ORIGINAL, self.model) if self.has_original else self.model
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
        shared, families = self.train.model_dump(exclude_unset=True), {BASELINE: {}, **self.families}
        spaces: dict[str, Space] = {}
        for name, family in families.items():
            base = family.get(BASED_ON)
            if base is not None and str(base) not in spaces:
                advice = f"should name a family that comes before this one: {', '.join(spaces)}"
                raise SpecError(("families", name, BASED_ON), advice, base)
            base_space = None if base is None else spaces[str(base)]
            spaces[name] = Space(
                name, family, self.model, shared, self.conventions.defaults, self.default_rate, base_space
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
            path: KeyPath = ("model",) if family == BASELINE else ("families", family, "model")
            yield from ((path, example.model) for example in space.examples())
        yield from ((("references", name), model) for name, model in self.references.items())

    def label(self, configuration: Configuration, shared: tuple[Train, Model] | None = None) -> str:
        """A configuration's name for people: its augmentation, and whatever else is not shared."""
        label = configuration.label(*shared or (self.train, self.model))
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
        named = [model.function for model in self.references.values() if model.function]
        named += own_functions(self.corruption_names)
        return sorted({*named, *(name for example in self.examples for name in example.functions)})

    @property
    def extra_libraries(self) -> list[str]:
        """Those that only some searches import, and that this one's training and scoring need."""
        uses_transformers = any(model.transformers for _, model in self.models_by_key())
        return [*self.task_spec.libraries, *(["transformers"] if uses_transformers else [])]

    @property
    def corruption_names(self) -> list[str]:
        """Those of selection and of the final stage."""
        stages = (self.selection.scored_corruptions, self.final.corruptions)
        return list(dict.fromkeys(name for stage in stages if stage for name in stage.names))

    def budget(self, family: str) -> int:
        """How many configurations a family trains."""
        size = self.spaces[family].size
        return int(min(size, self.search.trials) if self.search.method == "optuna" else size)

    @property
    def trial_count(self) -> int:
        """Before any confirming seeds."""
        return sum(map(self.budget, self.spaces)) * len(self.seeds)

    def is_guided(self, family: str) -> bool:
        """Whether Optuna chooses this family's configurations. A list that fits the budget is a grid."""
        space = self.spaces[family]
        is_open = space.size > self.search.trials or any(axis.range for axis in space.axes)
        return self.search.method == "optuna" and is_open

    def check(self) -> None:
        """Check what concerns several keys at once, and every family."""
        divisor = self.final.corruptions and self.final.corruptions.normalize_by
        if divisor and divisor not in (*self.finished_models, *([] if self.is_audit else [BASELINE])):
            known = ", ".join(self.finished_models) or "there are none"
            advice = f"should name one of the `references` ({known})"
            raise SpecError(("final", "corruptions", "normalize_by"), advice, divisor)
        if not self.is_audit:
            self._check_families()
            self._check_search()
            self._check_original()
            self._check_anchor()
        elif self.model != DEFAULT_MODEL:
            advice = "is not trained without `families`; to score it, list it under `references`"
            raise SpecError(("model",), advice)
        for stage, own in (("selection", self.selection.corruptions), ("final", self.final.corruptions)):
            if own and own.spread and not self.task_spec.counts_errors:
                advice = f"does not suit {self.task_spec.score}, which a few images in a cell would bias"
                raise SpecError((stage, "corruptions", "spread"), advice)
        self.task_spec.check(self)

    def _check_search(self) -> None:
        if len(set(self.seeds)) < len(self.seeds):
            raise SpecError(("seeds",), "should not repeat a seed", list(self.seeds))
        if self.model.file:
            raise SpecError(("model",), "an exported model cannot be trained; list it under `references`")
        if self.selection.split == "validation" and not self.data.validation:
            raise SpecError(
                ("data", "validation"), "leaves nothing to select on; set `selection.split: test`", 0
            )
        if self.selection.metric == "shifted" and not self.data.shifted:
            advice = "needs `data.shifted`, such as {night: night_photos/}"
            raise SpecError(("selection", "metric"), advice, "shifted")
        if self.search.early_stopping and not self.data.validation:
            raise SpecError(
                ("search", "early_stopping"), "needs validation images, and `data.validation` is 0"
            )
        if self.search.early_stopping and len(self.seeds) > 1:
            advice = "would stop some seeds of nearly every configuration; use one seed, and `search.confirm`"
            raise SpecError(("search", "early_stopping"), advice)
        unused = self.train.milestones and "schedule" not in self.train.model_fields_set
        if unused and all(example.train.schedule != "step" for example in self.examples):
            raise SpecError(("train", "milestones"), "need `schedule: step`")
        if clash := self.references.keys() & self.spaces.keys():
            raise SpecError(("references", min(clash)), "is also the name of a family")

    def _check_original(self) -> None:
        z = self.selection.min_clean_accuracy
        if z.anchor == ORIGINAL and not self.has_original:
            raise SpecError(("selection", "min_clean_accuracy"), "needs `model.weights`", z)
        for key, names in (("families", self.families), ("references", self.references)):
            if self.has_original and ORIGINAL in names:
                raise SpecError((key, ORIGINAL), "is the name of the model in `model.weights`; use another")

    def _check_anchor(self) -> None:
        z, path = self.selection.min_clean_accuracy, ("selection", "min_clean_accuracy")
        if not z.relative or z.anchor == ORIGINAL:
            return
        if z.anchor not in self.spaces:
            advice = f"should be an accuracy such as 96.5%, or relative to a family: {', '.join(self.spaces)}"
            raise SpecError(path, advice, str(z))
        if self.spaces[z.anchor].base:
            advice = f"cannot be relative to {z.anchor}, which is `based_on` a pick that needs Z first"
            raise SpecError(path, advice, str(z))

    def _check_families(self) -> None:
        if self.families.get(BASELINE):
            raise SpecError(("families", BASELINE), "is always the shared `train` recipe; use another name")
        if not self.families.keys() - {BASELINE} and "model" not in self.model_fields_set:
            advice = "is empty; give a family to search, a `model` to train, or `references` to audit"
            raise SpecError(("families",), advice)
        for space in self.spaces.values():
            for axis in space.axes:
                if axis.range and self.search.method == "grid":
                    raise SpecError(axis.path, "a range needs `search.method: optuna`; a grid takes a list")
        if (trials := self.trial_count) > MAX_TRIALS:
            advice = f"make {trials:,} trials, over the limit of {MAX_TRIALS:,}; try `search.method: optuna`"
            raise SpecError(("families",), advice)
        for space in self.spaces.values():
            space.check()


def _reference(model: Any) -> Any:
    is_text = isinstance(model, str)
    if is_text and (model.startswith((HUB, LOCAL_DIR)) or not (model.endswith(MODEL_FILES) or ":" in model)):
        model = {"timm": model}
    if isinstance(model, dict) and (model.get("timm") or model.get("torchvision")):
        return {"pretrained": not model.get("weights"), **model}
    return model
