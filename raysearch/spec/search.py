"""How configurations are searched, compared and given hardware."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from raysearch.spec.corruptions import EXTRA, SEVERITIES, CorruptionNames, Severities
from raysearch.spec.metrics import METRICS
from raysearch.spec.recipe import LinfBudget
from raysearch.spec.threshold import DEFAULT_Z, ThresholdSetting
from raysearch.spec.values import Count, Latency, NonNegative, Positive, Settings, as_list, read_number

PICK_SEEDS = 3
"""How many seeds `confirm: pick` gives the overall pick and the baseline."""
MOST_PICK_SEEDS = 5
"""How many they get if those leave the gain open."""


class Confirm(Settings):
    """More seeds for each family's leaders, before the rule picks."""

    top: Count = 3
    """Per family: confirm this many leaders, and up to as many again that are near Z."""
    seeds: Annotated[Count, Field(le=100)] = 3
    """How many seeds a confirmed configuration ends with."""


class EarlyStopping(Settings):
    """ASHA on clean validation accuracy, within each family."""

    grace_epochs: Count = 5
    """No trial stops before this epoch."""
    reduction: Annotated[Count, Field(ge=2)] = 2
    """One in this many trials passes each rung."""


class Search(Settings):
    """How each family's configurations are chosen and repeated."""

    method: Literal["grid", "optuna"] = "grid"
    trials: Annotated[Count, Field(le=100_000)] = 12
    """With optuna: configurations per family."""
    parallel: Count = 4
    """With optuna: the most configurations of one family in flight at once."""
    confirm: Confirm | Literal["pick"] | None = "pick"
    """More seeds: `pick` tests the overall pick's gain, `true` also chooses among the leaders, or `false`."""
    early_stopping: EarlyStopping | None = None
    """`true` stands for the defaults."""

    @field_validator("confirm", "early_stopping", mode="before")
    @classmethod
    def _switch(cls, value: Any) -> Any:
        if value is True:
            return {}
        if value is False:
            return None
        return value

    @field_validator("confirm", mode="wrap")
    @classmethod
    def _pick_or_leaders(cls, value: Any, validate: Any, info: ValidationInfo) -> Any:
        """Says what is wrong with a mapping, where the union would only say that it is not `pick`."""
        if isinstance(value, dict):
            return Confirm.model_validate(value, context=info.context)
        if not isinstance(value, bool | Confirm) and value not in ("pick", None):
            raise ValueError("should be pick, true, false, or such as {top: 3, seeds: 3}")
        return validate(value)


class SelectionPgd(Settings):
    """The attack behind `metric: pgd`: L∞, in steps of eps / 4."""

    eps: LinfBudget = 8 / 255
    steps: Count = 7


class SelectionCorruptions(Settings):
    """The corruptions behind `metric: corruptions`. The default leaves the benchmark's 15 unseen."""

    names: CorruptionNames = EXTRA
    severities: Severities = SEVERITIES
    images: Count = 500
    """How many images of the selection split each cell has: the first, unless they are `spread`."""
    spread: bool = False
    """Give each cell other images, the same for every model."""


class Selection(Settings):
    """The Z rule: the most robust configuration whose clean accuracy reaches Z."""

    min_clean_accuracy: ThresholdSetting = DEFAULT_Z
    """Z. With `model.weights` the default is `original - 0.5%`."""
    max_latency: Latency | None = None
    """Such as `20ms`, for one image on one CPU thread. A slower model is not trained."""
    metric: str = "absolute"
    """What the rule ranks by: a key of `METRICS`."""
    accuracy: Literal["overall", "balanced"] = "overall"
    """`balanced` is the mean over classes."""
    sigmas: Annotated[tuple[Positive, ...], BeforeValidator(as_list)] = (0.1, 0.2, 0.3, 0.5, 0.8, 1.0)
    split: Literal["validation", "test"] = "validation"
    pgd: SelectionPgd = SelectionPgd()
    corruptions: SelectionCorruptions | None = None
    """Scored whenever given, so that `raysearch select` can switch to them."""

    @property
    def scored_corruptions(self) -> SelectionCorruptions | None:
        return self.corruptions or (SelectionCorruptions() if self.metric == "corruptions" else None)

    @field_validator("metric")
    @classmethod
    def _known_metric(cls, metric: str) -> str:
        if metric not in METRICS:
            raise ValueError(f"should be one of {', '.join(METRICS)}")
        return metric

    @field_validator("sigmas")
    @classmethod
    def _distinct(cls, sigmas: tuple[float, ...]) -> tuple[float, ...]:
        if not 0 < len(sigmas) == len(set(sigmas)) <= 100:
            raise ValueError("should be 1 to 100 different noise levels")
        return tuple(sorted(sigmas))


class Tracking(Settings):
    """Where trials are logged as they train. None of this is part of a trial's id."""

    tensorboard: bool = False
    """Write event files into the run folder's `tensorboard/`."""
    mlflow: Annotated[str, Field(min_length=1)] | None = None
    """A tracking URI, such as `sqlite:///mlflow.db` or a server's URL."""


class Resources(Settings):
    """What each of a trial's `train.devices` gets. None of this is part of a trial's id."""

    gpu: Literal["auto"] | float = "auto"
    """0, a fraction of one GPU, or 1."""
    cpu: Literal["auto"] | float = "auto"
    wait_for_nodes: bool = False
    """More nodes will join, as under KubeRay's autoscaler. A `ray up` cluster is recognised without this."""
    pack: bool = False
    """Measure a trial's memory and put several on each GPU, unless `gpu` is already a fraction."""
    checkpoint_seconds: NonNegative = 60.0
    """Save a checkpoint at the first end of an epoch after this long."""
    compile: bool = False
    """Train through `torch.compile`."""

    @field_validator("gpu", "cpu", mode="before")
    @classmethod
    def _auto_or_number(cls, value: Any) -> Any:
        return value if value == "auto" else read_number(value)

    @model_validator(mode="after")
    def _assignable(self) -> Self:
        if self.gpu != "auto" and not (self.gpu == 0 or 0.01 <= self.gpu <= 1):
            raise ValueError("gpu should be auto, 0, or from 0.01 to 1: for more, set `train.devices`")
        if self.cpu != "auto" and not (0.01 <= self.cpu < 1 or (self.cpu >= 1 and self.cpu.is_integer())):
            raise ValueError("cpu should be auto, a fraction from 0.01 to 1, or a whole number")
        return self
