"""A trial's other ranks without Ray: processes on this machine, each of which runs `main`."""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import torch

from raysearch.evaluation.context import RunContext
from raysearch.spec import code
from raysearch.training.hardware import Hardware
from raysearch.training.parallel import Assignment, follow


@dataclass
class ProcessLauncher:
    context: RunContext
    hardware: Hardware
    """Rank 0's."""
    host: str = "127.0.0.1"

    @contextlib.contextmanager
    def launch(self, assignment: Assignment) -> Iterator[list[Future[int]]]:
        others = assignment.trial.configuration.train.devices - 1
        with ThreadPoolExecutor(others) as waiting, contextlib.ExitStack() as stack:
            processes = [stack.enter_context(_process()) for _ in range(others)]
            for rank, process in enumerate(processes, 1):
                assert process.stdin
                with contextlib.suppress(BrokenPipeError):  # Its end tells of that.
                    pickle.dump((self, assignment, rank), process.stdin)
                    process.stdin.flush()
            yield [waiting.submit(process.wait) for process in processes]


@contextlib.contextmanager
def _process() -> Iterator["subprocess.Popen[bytes]"]:
    """multiprocessing would run the user's script again. A session of its own keeps Ctrl-C away."""
    command = [sys.executable, "-c", f"from {__name__} import main; main()"]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    process = subprocess.Popen(command, stdin=subprocess.PIPE, env=variables, start_new_session=True)
    try:
        yield process
    finally:
        process.kill()
        with contextlib.suppress(BrokenPipeError), process:
            pass


def main() -> None:
    launcher, assignment, rank = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_rank_0, daemon=True).start()
    context, hardware = launcher.context, launcher.hardware
    code.install(context.sources, context.spec.code)
    torch.set_num_threads(hardware.threads)
    torch.backends.cudnn.benchmark = True
    if hardware.device.type == "cuda":
        torch.cuda.set_device(rank)
    with contextlib.suppress(Exception):  # Rank 0 reports it.
        follow(context.spec, context.data, hardware, assignment, rank, launcher.host)
    os._exit(1)


def _end_with_rank_0() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)
