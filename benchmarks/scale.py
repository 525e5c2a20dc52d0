"""The driver's time and memory from 100 to 1,000 near-empty trials, and how long `load` then takes."""

import resource
import tempfile
import time
from pathlib import Path

import raysearch
from benchmarks.process import fresh_process

NET = """
from torch import nn
def linear(num_classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, num_classes))
"""


def drive(trials: int, folder: str) -> dict[str, float]:
    Path(folder, "net.py").write_text(NET)
    spec = {
        "data": {"source": "digits", "train_limit": 20, "validation": 20, "test_limit": 20},
        "model": "net:linear",
        "code": folder,
        "train": {"epochs": 1},
        "families": {"noise": {"augment": [{"gaussian": {"sigma": [n / 1000 for n in range(1, trials)]}}]}},
        "search": {"confirm": False},
        "final": {"corruptions": None, "attacks": []},
    }
    clock, cpu = time.perf_counter(), time.process_time()
    raysearch.run(spec, out=f"{folder}/run")
    ran, cpu = time.perf_counter(), time.process_time() - cpu
    results = raysearch.load(f"{folder}/run")
    assert (len(results.trials), len(results.selection)) == (trials, 2)
    return {
        f"{trials} trials: load, with two tables (s)": time.perf_counter() - ran,
        f"{trials} trials: the run (s)": ran - clock,
        f"{trials} trials: the driver (CPU s)": cpu,
        f"{trials} trials: the driver's peak (MB)": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


def measure() -> dict[str, float]:
    figures = {}
    for trials in (100, 1000):
        with tempfile.TemporaryDirectory() as folder, fresh_process() as fresh:
            figures |= fresh.submit(drive, trials, folder).result()
    return figures
