"""Reading and writing a run's records, and knowing which are damaged."""

import base64
import itertools
import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import PurePath
from typing import Any, TypeVar

import msgspec

from raysearch.errors import StorageError
from raysearch.store.folder import Folder
from raysearch.store.layout import (
    CHECKPOINT,
    CLEANED,
    WEIGHTS,
    progress_file,
    proposal_file,
    score_file,
    scores_folder,
    start_file,
    trial_file,
)
from raysearch.store.matches import StoredMatches, Sums
from raysearch.store.records import Epoch, EpochsSoFar, Proposal, Record, Score, StartRecord, TrialRecord
from raysearch.store.seals import checksum, seal_record, unseal_record

R = TypeVar("R", bound=Record)
REMOTE_READERS = 16
"""How many records are read from an object store at once."""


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
        names = itertools.chain.from_iterable(map(self._names_under, ("scores/data", "trials")))
        return any(_parse(self.folder.read(name) or b"", Record) for name in itertools.islice(names, 20))

    def discard_damaged(self) -> None:
        """Delete the records that cannot be read. Any that is still wanted then counts as work to do."""
        for name in [name for name in self.damaged if name.endswith(".json")]:
            self.folder.delete(name)
            self.damaged.remove(name)

    def proposals(self) -> list[Proposal]:
        """Every configuration that was ever proposed or trained here."""
        proposed = self._all_under("proposals", Proposal)
        by_config_id = {record.config_id: record for record in (*proposed, *self.trials())}
        return list(by_config_id.values())

    def trials(self) -> list[TrialRecord]:
        """Every trial that ever ended here."""
        return self._all_under("trials", TrialRecord)

    def scores_of(self, weights: str) -> list[Score]:
        return self._all_under(scores_folder(weights), Score)

    def _all_under(self, folder: str, kind: type[R]) -> list[R]:
        records = (self._read(name, kind) for name in self._names_under(folder))
        return [record for record in records if record is not None]

    def _names_under(self, folder: str) -> list[str]:
        return [name for name in self.folder.sizes(folder) if name.endswith(".json")]

    def read_trials(self, trial_ids: Iterable[str]) -> None:
        """Read these trials' records at once, and note those whose weights are missing or cut short."""
        sizes = self.folder.sizes("trials") | self.folder.sizes("backbones")
        names = [trial_file(trial_id) for trial_id in trial_ids]
        for name in names:
            if name not in sizes:
                self._known.setdefault(name, None)
        with ThreadPoolExecutor(1 if self.folder.local else REMOTE_READERS) as pool:
            records = list(pool.map(lambda name: self._read(name, TrialRecord), names))

        for record in records:
            if record is None or not record.weights:
                continue
            # The second look is for a trial that has ended since the listing.
            if _are_listed(record, sizes) or self.has_weights(record):
                continue
            if trial_file(record.trial_id, CLEANED) in sizes:
                self.cleaned.add(record.trial_id)
            else:
                self.damaged.add(trial_file(record.trial_id, WEIGHTS))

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
        """The trials and shared starts that have begun and not ended."""
        return sorted(PurePath(name).stem for name in self._names_under("progress"))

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
        self._write(proposal_file(proposal.config_id), proposal)

    def _write(self, name: str, record: Record) -> None:
        body = json.loads(record.model_dump_json())
        self.folder.write(name, seal_record(body))
        self._last_matches = {}
        self._known[name] = self._with_matches_on_disk(name, record)
        self.damaged.discard(name)

    def _read(self, name: str, kind: type[R]) -> R | None:
        if name not in self._known:
            self._known[name] = self._load(name, kind)
        record: R | None = self._known[name]
        return record

    def _load(self, name: str, kind: type[Record]) -> Record | None:
        content = self.folder.read(name)
        if content is None:
            return None
        record = _parse(content, kind)
        if record is None:
            self.damaged.add(name)
            return None
        return self._with_matches_on_disk(name, record)

    def _with_matches_on_disk(self, name: str, record: Record) -> Record:
        """A detector's matches are too large to keep in memory, so each is read when it is needed."""
        if not isinstance(record, Score) or not record.matches:
            return record
        stored = {}
        for condition, text in record.matches.items():
            sha256 = checksum(text.encode())
            read = partial(self._matches, name, condition, sha256)
            stored[condition] = StoredMatches(sha256, read, self.sums)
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


def _are_listed(record: TrialRecord, sizes: dict[str, int]) -> bool:
    """Whether the files of its weights are among these, at their full sizes."""
    if record.backbone and sizes.get(record.backbone.file) != record.backbone.size:
        return False
    return sizes.get(trial_file(record.trial_id, WEIGHTS)) == record.weights_bytes


def _parse(content: bytes, kind: type[R]) -> R | None:
    """None if it is damaged."""
    try:
        return kind.model_validate(unseal_record(content))
    except (ValueError, TypeError):
        return None
