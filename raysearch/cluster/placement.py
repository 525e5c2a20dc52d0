"""Where a command's work runs."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from raysearch.errors import InputError
from raysearch.passwords import without_passwords

if TYPE_CHECKING:
    from raysearch.measure.context import RunContext
    from raysearch.pipeline.execution.executor import Executor
    from raysearch.results.progress import Watcher


@dataclass(frozen=True)
class Launched:
    """A Ray that `raysearch submit` started for this run alone."""

    launch_id: str
    nodes: int | None
    """How many will join. None if an autoscaler decides."""
    data_folders: tuple[str, ...] = ()
    """Copies on the head, which the other nodes fetch if the data is streamed."""
    model_folders: tuple[str, ...] = ()
    """Those that they always fetch."""
    weight_caches: Mapping[str, str] = field(default_factory=dict, hash=False)
    """For each library's cache, the folder with the pretrained weights that the search needs of it."""
    is_offline: bool = False
    """Whether those are all that it needs of the Hugging Face Hub."""


@dataclass(frozen=True)
class Placement:
    """By default, on a private Ray."""

    address: str | None = None
    """A running Ray to join."""
    in_process: bool = False
    callbacks: tuple[object, ...] = ()
    """The user's, for Ray Tune."""
    launched: Launched | None = None

    def __post_init__(self) -> None:
        if self.address and self.in_process:
            raise InputError("--in-process uses no Ray, so it takes no --address. Give one of the two.")
        if self.callbacks and self.in_process:
            raise InputError(
                "Callbacks are Ray Tune's, which in_process does not use. `tracking` works in both."
            )

    @property
    def flags(self) -> list[str]:
        if self.address and not self.launched:  # That Ray ends with the run.
            return ["--address", without_passwords(self.address)]
        return ["--in-process"] if self.in_process else []

    @contextmanager
    def start(self, context: "RunContext", devices: int, watcher: "Watcher") -> Iterator["Executor"]:
        """Torch and Ray are imported only here, and Ray only once its environment is set."""
        if self.in_process:
            from raysearch.pipeline.execution.in_process import InProcessExecutor

            yield InProcessExecutor(context, devices)
            return

        from raysearch.cluster.session import ray_session
        from raysearch.hardware import usable_gpu_count
        from raysearch.store.ray_log import log_file

        with log_file(context.folder) as log, ray_session(self.address, log, usable_gpu_count()) as private:
            from raysearch.cluster.executor import RayExecutor
            from raysearch.cluster.tuning import check_callbacks

            check_callbacks(self.callbacks)
            executor = RayExecutor(
                context,
                watcher,
                private=private,
                devices=devices,
                callbacks=self.callbacks,
                launched=self.launched,
            )
            with closing(executor):
                yield executor
