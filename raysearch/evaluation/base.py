"""What every kind of evaluation provides. Nothing here needs torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, NotRequired, Protocol, TypedDict, cast

import numpy as np
from numpy.typing import NDArray

from raysearch.evaluation.models import EvaluatedModel, ListedModel
from raysearch.evaluation.outcomes import PerImage, score_fields
from raysearch.evaluation.spread import Window
from raysearch.spec import Spec
from raysearch.spec.final import Analyses, AnalysisName
from raysearch.spec.identity import digest
from raysearch.spec.revisions import Revision
from raysearch.spec.tasks import TaskSpec
from raysearch.store.manifest import DataFacts, Manifest
from raysearch.store.records import Score
from raysearch.store.schemas import Columns, TableBuilder, TableSchema

MODELS_PER_JOB = 32
"""A worker keeps this many models loaded, so a corruption cell is generated once for up to this many."""


class Result(TypedDict):
    """The part of a `Score` that measuring gives."""

    total: NotRequired[int]
    bits: NotRequired[dict[str, str]]
    matches: NotRequired[dict[str, str]]
    details: NotRequired[dict[str, Any]]
    beside: NotRequired[list["Result"]]
    """Those of the evaluation's `beside`."""


class Outcome(NamedTuple):
    """How a model did on each image under one condition: a row of the `outcomes` table."""

    split: str
    measure: str
    cell: str
    correct: PerImage
    window: Window | None = None
    """Which of the split's images these are, unless they are its first."""


class Measured(NamedTuple):
    """A finished evaluation of one model, with a score for each of its parts."""

    evaluation: Any
    model: ListedModel
    scores: list[Score]


class RunView(Protocol):
    """What a kind of evaluation may ask of its run as it fills the tables."""

    spec: Spec
    manifest: Manifest

    def finalists(self) -> list[ListedModel]: ...

    def test_score(self, evaluated: EvaluatedModel) -> Score | None: ...

    def accuracy(self, correct: PerImage, split: str) -> float: ...

    def labels(self, split: str) -> NDArray[np.int64] | None: ...

    def paths(self, split: str) -> list[str | None]: ...


@dataclass(frozen=True)
class TimeEstimates:
    """Seconds per image on this machine, for `plan --estimate`."""

    data: DataFacts
    forward: float
    gradient: float
    corrupt: Callable[[str], float]
    """To generate the corruption of this name."""

    analysis_passes: Callable[[AnalysisName, Analyses], float]
    """How many times an analysis puts each image through a model."""
    decode: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Evaluation(ABC):
    """One measurement. A subclass is a kind of evaluation, and its fields are its settings.

    The settings hold everything that the result depends on besides the model, since they make its id.
    `measure.kinds` has the function that carries out each kind.
    """

    kind: ClassVar[str]
    suits_every_task: ClassVar[bool] = True
    """If not, it is only for the tasks that list it in their `own_evaluations`."""
    tables: ClassVar[dict[str, TableSchema]] = {}
    summary_columns: ClassVar[Columns] = {}
    shares_images: ClassVar[bool] = False
    """Whether one job should measure several models, so that its images are made only once."""

    data: str
    """The fingerprint of its images."""
    revision: Revision = 1
    """Of its `methods`. The run's plan sets this."""

    @classmethod
    def suits(cls, task: TaskSpec) -> bool:
        return cls.suits_every_task or cls.kind in task.own_evaluations

    @classmethod
    def for_selection(cls, spec: Spec, manifest: Manifest) -> "Sequence[Evaluation]":
        """What every trial is scored on. Only images that may take part in selection belong here."""
        return ()

    @classmethod
    def for_final_stage(cls, spec: Spec, manifest: Manifest) -> "Sequence[Evaluation]":
        return ()

    def applies_to(self, model: ListedModel) -> bool:
        """Whether the final stage measures this model."""
        return model.is_finalist

    @property
    def parts(self) -> "Sequence[Evaluation]":
        """The pieces that are measured and recorded one by one."""
        return (self,)

    @property
    def beside(self) -> "Sequence[Evaluation]":
        """Others that measuring this one gives too."""
        return ()

    @property
    def methods(self) -> list[str]:
        """The methods whose correction would change the result."""
        return [f"evaluation {self.kind}"]

    @property
    def own_labels(self) -> "dict[str, Evaluation]":
        """For outcomes on other images than the data's splits: what records their labels, by `split`."""
        return {}

    @abstractmethod
    def cost(self, times: TimeEstimates, models: int) -> float:
        """The seconds that it takes to measure this many models."""

    def outcomes(self, scores: list[Score]) -> Iterator[Outcome]:
        """What metrics and intervals are computed from."""
        return iter(())

    @classmethod  # noqa: B027 (optional)
    def add_rows(cls, tables: TableBuilder, results: list[Measured], state: RunView) -> None:
        """Fill this kind's `tables` and `summary_columns` from all its results."""

    @property
    def settings(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if name != "revision" and value is not None}

    @cached_property
    def evaluation_id(self) -> str:
        return digest([self.kind, self.revision, self.settings])

    def score(self, result: Result, seconds: float = 0.0) -> Score:
        identity = {"evaluation_id": self.evaluation_id, "kind": self.kind, "settings": self.settings}
        return Score.model_validate({**identity, **result, "seconds": seconds})

    def scores(self, result: Result, seconds: float) -> list[Score]:
        """Its own, and those of `beside`."""
        pairs = list(zip([self, *self.beside], [result, *result.get("beside", ())], strict=True))
        return [evaluation.score(its_result, seconds / len(pairs)) for evaluation, its_result in pairs]

    def __str__(self) -> str:
        parts = (self.settings.get(key) for key in ("name", "severity"))
        return " ".join(str(part) for part in (self.kind, *parts) if part)


def add_summary(tables: TableBuilder, model: ListedModel, /, **figures: Any) -> None:
    """Add figures to a model's row of `summary`."""
    configuration = model.evaluated.configuration
    settings = tables.shown(configuration.settings) if configuration else {}
    tables.add("summary", settings, model.columns, figures, label=model.label)


def result_of(outcomes: Mapping[str, PerImage], **details: Any) -> Result:
    """From an outcome for each condition."""
    return cast(Result, score_fields(outcomes) | ({"details": details} if details else {}))


@dataclass(frozen=True)
class Job:
    """One task of the final stage. Its images are made once for all its models."""

    evaluation: Evaluation
    models: tuple[EvaluatedModel, ...]
