"""The records that are a run's truth: one for each trial, and one for each score of a set of weights."""

import base64
import hashlib
import itertools
import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import PurePath
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import numpy as np
import safetensors.numpy
from numpy.typing import ArrayLike, NDArray
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from raysearch.errors import StorageError
from raysearch.passwords import without_passwords
from raysearch.spec.configuration import Cell
from raysearch.spec.trial import Trial
from raysearch.store.folder import Folder
from raysearch.store.matches import StoredMatches, Sums

Status = Literal["completed", "diverged", "failed", "pruned"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="null")


class Epoch(Record):
    """One epoch of a trial."""

    epoch: int
    """From 1."""
    loss: float | None
    lr: float
    """At the epoch's first step."""
    seconds: float
    accuracy: float | None = None
    """Clean validation accuracy, measured only where early stopping decides."""
    validation_accuracy: float | None = None
    """The same after every epoch, on the first `validation_images`."""
    validation_images: int | None = None


class EpochsSoFar(Record):
    """Of a trial or a shared start that is training. It is only for show, and is deleted when that ends."""

    epochs: list[Epoch]


class Proposal(Record):
    """A configuration that guided search chose, saved before it trains so that a resumed run finishes it."""

    config_id: str
    settings: dict[str, Cell]


class Backbone(Record):
    """The file of weights that the probes of one network share."""

    sha256: str
    size: int

    @property
    def file(self) -> str:
        return backbone_file(self.sha256)


class TrialRecord(Proposal):
    """How a trial ended, and the checksum of its weights."""

    trial_id: str
    seed: int
    status: Status
    error: Annotated[str, AfterValidator(without_passwords)] | None = None
    epochs: list[Epoch] = Field(default_factory=list)
    device: str | None = None
    precision: str | None = None
    threads: int | None = None
    node: str | None = None
    """The host name of the machine that finished it."""
    weights: str | None = None
    """The SHA-256 of `weights.safetensors`."""
    weights_bytes: int = 0
    backbone: Backbone | None = None
    """A probe's `weights.safetensors` holds only its head and, under `BACKBONE_KEY`, this one's SHA-256."""

    @classmethod
    def of(cls, trial: Trial, **outcome: Any) -> "TrialRecord":
        identity = {"trial_id": trial.trial_id, "config_id": trial.config_id, "seed": trial.seed}
        return cls.model_validate({**identity, "settings": trial.configuration.settings, **outcome})


class StartRecord(Record):
    """A shared start, whose checkpoint lies beside this."""

    start_id: str
    seed: int
    step: int
    seconds: float
    size: int
    """The checkpoint's, in bytes."""


class Score(Record):
    """The result of one evaluation of one model."""

    evaluation_id: str
    kind: str
    settings: dict[str, Any]
    total: int = 0
    bits: dict[str, str] = Field(default_factory=dict)
    """Which of the `total` images were classified correctly, packed, for each condition."""
    matches: dict[str, Any] = Field(default_factory=dict)
    """In their place, a detector's `Matches` in base64. From `Records`, they come as `StoredMatches`."""
    details: dict[str, Any] = Field(default_factory=dict)
    seconds: float = 0.0

    def correct(self, condition: str = "") -> NDArray[np.bool_]:
        packed = np.frombuffer(base64.b64decode(self.bits[condition]), np.uint8)
        return np.unpackbits(packed, count=self.total).view(np.bool_)


def pack(correct: ArrayLike) -> str:
    """One bit for each image, in base64."""
    return base64.b64encode(np.packbits(np.asarray(correct, np.bool_)).tobytes()).decode()


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def trial_file(trial_id: str, name: str = "record.json") -> str:
    return f"trials/{trial_id}/{name}"


def backbone_file(sha256: str) -> str:
    return f"backbones/{sha256[:16]}.safetensors"


def start_file(start_id: str, name: str = "record.json") -> str:
    return f"starts/{start_id}/{name}"


def progress_file(task_id: str) -> str:
    return f"progress/{task_id}.json"


def score_file(weights: str, evaluation_id: str) -> str:
    return f"scores/{weights[:16]}/{evaluation_id}.json"


WEIGHTS, CHECKPOINT = "weights.safetensors", "checkpoint.safetensors"
BACKBONE_KEY = "backbone_sha256"
CLEANED = "cleaned"
"""An empty file that stands for weights that were removed on purpose."""
R = TypeVar("R", bound=Record)


def save_backbone(folder: Folder, content: bytes) -> Backbone:
    """Write it, unless an earlier probe has left an intact copy."""
    backbone = Backbone(sha256=checksum(content), size=len(content))
    if folder.checksum(backbone.file) != backbone.sha256:
        folder.write(backbone.file, content)
    return backbone


def read_weights(folder: Folder, trial_id: str, sha256: str) -> list[bytes]:
    """The safetensors files that together hold a trial's weights: one, or a probe's head and its backbone."""
    files = [_read_intact(folder, trial_file(trial_id, WEIGHTS), sha256)]
    header_size = int.from_bytes(files[0][:8], "little")
    if BACKBONE_KEY in json.loads(files[0][8 : 8 + header_size]):
        shared = safetensors.numpy.load(files[0])[BACKBONE_KEY].tobytes().decode()
        files.append(_read_intact(folder, backbone_file(shared), shared))
    return files


def _read_intact(folder: Folder, name: str, sha256: str) -> bytes:
    content = folder.read(name)
    if content is None or checksum(content) != sha256:
        raise StorageError(
            f"{folder}/{name} is missing or damaged. Once it is deleted, `raysearch run` trains it again"
        )
    return content


def _are_listed(record: TrialRecord, sizes: dict[str, int]) -> bool:
    """Whether the files of its weights are among these, at their full sizes."""
    if record.backbone and sizes.get(record.backbone.file) != record.backbone.size:
        return False
    return sizes.get(trial_file(record.trial_id, WEIGHTS)) == record.weights_bytes


class Records:
    """Reads each record once. A damaged one counts as missing, and is named in `damaged`.

    Only the driver writes records, and it does so through its own instance, which is therefore never stale.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.damaged: set[str] = set()
        """Records that cannot be read, and weights that are missing or damaged, until they are redone."""
        self.cleaned: set[str] = set()
        """The trials whose weights `raysearch clean` removed."""
        self.sums = Sums(folder)
        self._known: dict[str, Any] = {}
        self._last_matches: dict[str, dict[str, str]] = {}
        """Those of the one record that was last read for them, by its name."""

    def trial(self, trial_id: str) -> TrialRecord | None:
        return self._read(trial_file(trial_id), TrialRecord)

    def start(self, start_id: str) -> StartRecord | None:
        return self._read(start_file(start_id), StartRecord)

    def score(self, weights: str, evaluation_id: str) -> Score | None:
        return self._read(score_file(weights, evaluation_id), Score)

    def exist(self) -> bool:
        """Whether the folder holds a record of raysearch's, which makes it a run whatever else is damaged."""
        names = (name for part in ("scores/data", "trials") for name in self.folder.sizes(part))
        some = itertools.islice((name for name in names if name.endswith(".json")), 20)
        return any(_unseal(self.folder.read(name) or b"", Record) for name in some)

    def discard_damaged(self) -> None:
        """Delete the records that cannot be read. Any that is still wanted then counts as work to do."""
        for name in [name for name in self.damaged if name.endswith(".json")]:
            self.folder.delete(name)
            self.damaged.remove(name)

    def proposals(self) -> list[Proposal]:
        """Every configuration that was ever proposed or trained here."""
        found = [
            self._read(name, Proposal) for name in self.folder.sizes("proposals") if name.endswith(".json")
        ]
        return list({record.config_id: record for record in (*found, *self.trials()) if record}.values())

    def trials(self) -> list[TrialRecord]:
        """Every trial that ever ended here."""
        return self._all_under("trials", TrialRecord)

    def scores_of(self, weights: str) -> list[Score]:
        return self._all_under(f"scores/{weights[:16]}", Score)

    def _all_under(self, folder: str, kind: type[R]) -> list[R]:
        names = (name for name in self.folder.sizes(folder) if name.endswith(".json"))
        return [record for name in names if (record := self._read(name, kind))]

    def read_trials(self, trial_ids: Iterable[str]) -> None:
        """Read these trials' records at once, and note those whose weights are missing or cut short."""
        sizes = self.folder.sizes("trials") | self.folder.sizes("backbones")
        names = [trial_file(trial_id) for trial_id in trial_ids]
        self._known = {name: None for name in names if name not in sizes} | self._known
        with ThreadPoolExecutor(1 if self.folder.local else 16) as pool:
            records = list(pool.map(lambda name: self._read(name, TrialRecord), names))
        for record in filter(None, records):
            weights = trial_file(record.trial_id, WEIGHTS)
            # The second look is for a trial that has ended since the listing.
            if record.weights and not _are_listed(record, sizes) and not self.has_weights(record):
                if trial_file(record.trial_id, CLEANED) in sizes:
                    self.cleaned.add(record.trial_id)
                else:
                    self.damaged.add(weights)

    def forget_damage_outside(self, trial_ids: set[str]) -> None:
        """Other trials' files are no loss to the run, and nothing would write them again."""
        self.damaged -= {
            name
            for name in self.damaged
            if name.startswith("trials/") and name.split("/")[1] not in trial_ids
        }

    def epochs_so_far(self, task_id: str) -> list[Epoch]:
        """Of a trial or a shared start that has begun and not ended."""
        record = self._read(progress_file(task_id), EpochsSoFar)
        return record.epochs if record else []

    def running_task_ids(self) -> list[str]:
        """The ids of those."""
        return sorted(PurePath(name).stem for name in self.folder.sizes("progress") if name.endswith(".json"))

    def has_weights(self, record: TrialRecord) -> bool:
        sizes = self.folder.sizes(f"trials/{record.trial_id}")
        if record.backbone:
            sizes |= self.folder.sizes("backbones")
        return _are_listed(record, sizes)

    def has_intact_weights(self, record: TrialRecord) -> bool:
        """Reads the whole file, where `has_weights` looks only at its size."""
        if record.backbone and self.folder.checksum(record.backbone.file) != record.backbone.sha256:
            return False
        return self.folder.checksum(trial_file(record.trial_id, WEIGHTS)) == (record.weights or "")

    def verify_weights(self, trial_ids: Iterable[str]) -> int:
        """Add to `damaged` those of these trials' weights that have changed. Returns how many are new."""
        known = len(self.damaged)
        for record in filter(None, map(self.trial, set(trial_ids) - self.cleaned)):
            if not self.has_intact_weights(record):
                self.damaged.add(trial_file(record.trial_id, WEIGHTS))
        return len(self.damaged) - known

    def has_checkpoint(self, record: StartRecord) -> bool:
        sizes = self.folder.sizes(f"starts/{record.start_id}")
        return sizes.get(start_file(record.start_id, CHECKPOINT)) == record.size

    def save_trial(self, record: TrialRecord) -> None:
        self._write(trial_file(record.trial_id), record)
        self.damaged.discard(trial_file(record.trial_id, WEIGHTS))
        if record.trial_id in self.cleaned:
            self.folder.delete(trial_file(record.trial_id, CLEANED))
            self.cleaned.remove(record.trial_id)

    def save_epochs_so_far(self, task_id: str, epochs: list[Epoch]) -> None:
        self._write(progress_file(task_id), EpochsSoFar(epochs=epochs))

    def discard_epochs_so_far(self, task_id: str) -> None:
        self.folder.delete(progress_file(task_id))
        self._known.pop(progress_file(task_id), None)

    def save_start(self, record: StartRecord) -> None:
        self._write(start_file(record.start_id), record)

    def save_score(self, weights: str, score: Score) -> None:
        self._write(score_file(weights, score.evaluation_id), score)

    def save_proposal(self, proposal: Proposal) -> None:
        self._write(f"proposals/{proposal.config_id}.json", proposal)

    def _write(self, name: str, record: Record) -> None:
        body = json.loads(record.model_dump_json())
        self.folder.write(name, json.dumps({"sha256": seal(body), "record": body}).encode())
        self._last_matches = {}
        self._known[name] = self._lightened(name, record)
        self.damaged.discard(name)

    def _read(self, name: str, kind: type[R]) -> R | None:
        if name not in self._known:
            content, self._known[name] = self.folder.read(name), None
            if content is not None:
                self._known[name] = self._lightened(name, _unseal(content, kind))
                if self._known[name] is None:
                    self.damaged.add(name)
        record: R | None = self._known[name]
        return record

    def _lightened(self, name: str, record: Record | None) -> Record | None:
        """With a detector's matches left in their file."""
        if not isinstance(record, Score) or not record.matches:
            return record
        stored = {}
        for condition, text in record.matches.items():
            sha256 = checksum(text.encode())
            stored[condition] = StoredMatches(
                sha256, partial(self._matches, name, condition, sha256), self.sums
            )
        return record.model_copy(update={"matches": stored})

    def _matches(self, name: str, condition: str, sha256: str) -> bytes:
        if name not in self._last_matches:
            self._last_matches = {name: self._matches_in(name)}
        text = self._last_matches[name].get(condition, "").encode()
        if checksum(text) != sha256:
            raise StorageError(f"{self.folder}/{name} changed while it was being read. Run the command again")
        return base64.b64decode(text)

    def _matches_in(self, name: str) -> dict[str, str]:
        try:
            return dict(msgspec.json.decode(self.folder.read(name) or b"")["record"]["matches"])
        except (msgspec.DecodeError, KeyError):
            return {}


def seal(body: Any) -> str:
    """The checksum that is saved beside a record, so that damage shows."""
    return checksum(json.dumps(body).encode())


class _Sealed(msgspec.Struct):
    sha256: str
    record: msgspec.Raw


def _unseal(content: bytes, kind: type[R]) -> R | None:
    try:
        sealed = msgspec.json.decode(content, type=_Sealed)
        body = json.loads(text := bytes(sealed.record))
        # The text is what was sealed, unless an editor has laid it out anew.
        return (
            kind.model_validate(body)
            if sealed.sha256 == checksum(text) or sealed.sha256 == seal(body)
            else None
        )
    except (msgspec.DecodeError, ValueError, TypeError):
        return None
