"""What passes between the driver and a worker. Workers write tensors; the driver writes every record."""

from dataclasses import dataclass, field

from raysearch.errors import FatalError
from raysearch.spec.trial import Start, Trial
from raysearch.store.records import Epoch, Score, StartRecord, TrialRecord


@dataclass(frozen=True)
class TrialTask:
    """Train a trial and score it for selection, as far as that has no record."""

    family: str
    trial: Trial
    rungs: tuple[int, ...] = ()
    """The epochs after which early stopping decides."""
    after: Start | None = None
    """The shared start that it goes on from."""

    @property
    def task_id(self) -> str:
        return self.trial.trial_id

    @property
    def devices(self) -> int:
        return self.trial.configuration.train.devices

    def __repr__(self) -> str:
        return self.task_id


@dataclass(frozen=True)
class StartTask:
    """Train a shared start."""

    start: Start
    after: Start | None = None

    @property
    def task_id(self) -> str:
        return self.start.start_id

    @property
    def devices(self) -> int:
        return self.start.plain.configuration.train.devices

    def __repr__(self) -> str:
        return self.task_id


Task = TrialTask | StartTask


@dataclass(frozen=True)
class TrialUpdate:
    """What a worker reports while its task goes on."""

    epoch: int
    seconds_per_epoch: float
    history: list[Epoch] | None = None
    """At a rung: the epochs so far, the last with its validation accuracy."""
    record: TrialRecord | StartRecord | None = None
    """Once training has ended, so that a failure in scoring costs no training."""
    epochs: list[Epoch] = field(default_factory=list)
    """The epochs so far, for those who follow the run."""


@dataclass
class TaskResult:
    """How a trial's task or a job ended. An error in the work is returned here, and not raised."""

    scores: list[tuple[str, Score]] = field(default_factory=list)
    """Each with the key of its model."""
    error: str | None = None
    fatal_error: FatalError | None = None
    """The run folder or the GPU cannot be used, which ends the run."""
    damaged: list[str] = field(default_factory=list)
    """Checkpoints that could not be resumed from."""
