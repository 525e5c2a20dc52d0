"""One trial on several devices. Rank 0 starts the other ranks, which only take steps, and ends them."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol

from torch.distributed import Store  # type: ignore[attr-defined]

from raysearch.data import Dataset
from raysearch.errors import FatalError, RankError, RankLost
from raysearch.hardware import Hardware, describe_error
from raysearch.spec import Spec
from raysearch.spec.trial import Trial
from raysearch.training.checkpoint import restore, snapshot
from raysearch.training.ranks import PATIENCE, Address, is_link_error, joined, new_store, open_store
from raysearch.training.trainer import Trainer, trainer_for


@dataclass(frozen=True)
class Assignment:
    """What every rank after the first is told."""

    trial: Trial
    checkpoint: bytes | None
    """Rank 0's state, so that no rank can resume from another."""
    stop: int
    """The step to train up to."""
    address: Address
    """Rank 0's store of keys, where the ranks meet."""


class Launcher(Protocol):
    """Starts the ranks after the first, as Ray actors or as local processes."""

    host: str
    """This machine's address, as the other ranks reach it."""

    def launch(self, assignment: Assignment) -> contextlib.AbstractContextManager[Sequence[Future[Any]]]:
        """Have ranks 1, 2, … call `follow`. Yields their ends, and kills them on leaving.

        A rank whose machine is unfit ends with a FatalError as its result.
        """


@contextlib.contextmanager
def leading(trainer: Trainer, trial: Trial, stop: int, launcher: Launcher) -> Iterator[None]:
    """Inside, the trainer's steps are taken together with the other ranks. Raises if one fails or is lost."""
    size, host = trainer.train.devices, launcher.host
    checkpoint = snapshot(trainer) if trainer.steps_done else None
    with (
        new_store(host) as (store, address),
        launcher.launch(Assignment(trial, checkpoint, stop, address)) as ends,
    ):
        while store.add("ready", 0) < size - 1:
            if any(end.done() for end in ends):
                raise _cause(store, ends)
            time.sleep(0.05)
        store.set("begin", "")
        try:
            with (
                joined(store, 0, size, trainer.hardware.device, host) as trainer.ranks,
                _aborted_if_a_rank_ends(trainer, ends),
            ):
                yield
        except Exception as error:
            if is_link_error(error):
                raise _cause(store, ends) from error
            raise


def follow(
    spec: Spec, data: Dataset, hardware: Hardware, assignment: Assignment, rank: int, host: str
) -> None:
    """Take the same steps as rank 0, and wait to be killed. So any return means that something failed."""
    store = open_store(assignment.address)
    with contextlib.ExitStack() as stack:
        try:
            trainer = trainer_for(spec, assignment.trial, data, hardware)
            if assignment.checkpoint:
                restore(trainer, assignment.checkpoint)
            store.add("ready", 1)
            store.wait(["begin"])
            trainer.ranks = stack.enter_context(
                joined(store, rank, trainer.train.devices, hardware.device, host)
            )
            while len(trainer.history) < assignment.stop // trainer.steps_per_epoch:
                trainer.history.append(trainer.run_epoch())
            if trainer.steps_done < assignment.stop:
                trainer.run_steps(assignment.stop - trainer.steps_done)
            time.sleep(PATIENCE.total_seconds())
        except Exception as error:
            if not is_link_error(error):  # Before the links close, which is how rank 0 learns of it.
                store.set("error", describe_error(error))
                store.check(["error"])  # Waits until the store has it.
            stack.pop_all()  # Leaving a group in order would wait for the others.
            raise


def _cause(store: Store, ends: Sequence[Future[Any]]) -> Exception:
    for end in ends:
        has_result = end.done() and not end.exception()
        if has_result and isinstance(fatal := end.result(), FatalError):
            return fatal
    if store.check(["error"]):
        return RankError(store.get("error").decode())
    return RankLost("One of the trial's processes is gone: out of memory, or a crash.")


@contextlib.contextmanager
def _aborted_if_a_rank_ends(trainer: Trainer, ends: Sequence[Future[Any]]) -> Iterator[None]:
    """NCCL would wait ten minutes for a rank that is gone. gloo notices by itself."""
    groups = []  # A list, so that only one of the callbacks' threads can take the group.
    if trainer.hardware.device.type == "cuda" and trainer.ranks.group:
        groups.append(trainer.ranks.group)

    def abort(_: Future[Any]) -> None:
        with contextlib.suppress(IndexError):
            groups.pop().abort()

    for end in ends:
        end.add_done_callback(abort)
    try:
        yield
    finally:
        groups.clear()
