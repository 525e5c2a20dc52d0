"""One 50-trial search four ways: raysearch's grid, guided search with and without late augmentation, and the
tutorial's script.

`BENCHMARK_DATA` names a copy of CIFAR-10 to use in place of the download.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

import raysearch
from benchmarks import tutorial
from benchmarks.train_grid import BY_POSITION, SPACE
from raysearch.cluster.session import ray_session
from raysearch.data import prepare
from raysearch.pipeline.preflight.manifest import describe
from raysearch.spec import load_spec
from raysearch.store.folder import Folder
from raysearch.store.run import write_run

SOURCE = f"data.source={os.environ.get('BENCHMARK_DATA', 'cifar10')}"
GUIDED = "search={method: optuna, trials: 16, confirm: false}"
LATE = ("--set", "search.method=optuna", "--set", "train.augment_from=75%")
"""Guided search at its default budget of 12 configurations."""
TESTED = ["data.test_limit=null", "final.corruptions={source: generated, images: 2000}"]
SCRIPT_STRIDE = 5
"""Every trial costs the script the same, so it runs one in this many, and its time is scaled up."""


def begin_runs(*folders: Path) -> None:
    """Save a run without trials in each, which the commands go on with. Its images are split by position."""
    spec = load_spec(SPACE, [SOURCE, BY_POSITION])
    manifest = describe(spec, prepare(spec.data))
    for folder in folders:
        write_run(Folder(folder), spec, manifest)


def command(*arguments: str | Path) -> tuple[str, float]:
    """The output and the seconds, from the start of the process to its end."""
    started = time.perf_counter()
    settings = ("--set", SOURCE, "--set", BY_POSITION)
    output = subprocess.check_output([sys.executable, "-m", "raysearch", *arguments, SPACE, *settings])
    return output.decode(), time.perf_counter() - started


def pure_seconds(run: Path) -> float:
    """What the workers spent on epochs and on scoring."""
    scores = (json.loads(file.read_text())["record"] for file in run.glob("scores/*/*.json"))
    return raysearch.load(run).trials["train_seconds"].sum() + sum(score["seconds"] for score in scores)


def script(folder: Path) -> tuple[pd.DataFrame, float]:
    spec = load_spec(SPACE, [SOURCE, BY_POSITION])
    data = prepare(spec.data)
    with (folder / "script.log").open("w") as log, ray_session(None, log):
        started = time.perf_counter()
        trials = tutorial.search(spec, data, folder / "script", SCRIPT_STRIDE)
        return trials, (time.perf_counter() - started) * spec.trial_count / len(trials)


def tested_pick(run: Path) -> pd.Series:
    """After the timing: the pick's figures on the whole test set, and under the 15 corruptions."""
    summary = raysearch.run(run, overrides=TESTED, in_process=True).summary
    return summary.set_index("family").loc["patch_gaussian"]


def compare(folder: Path) -> dict[str, float]:
    begin_runs(folder / "grid", folder / "guided", folder / "late")
    estimate = json.loads(command("plan", "--out", folder / "grid", "--estimate", "--json")[0])["estimate"]
    _, grid = command("run", "--out", folder / "grid")
    _, guided = command("run", "--out", folder / "guided", "--set", GUIDED)
    _, late = command("run", "--out", folder / "late", *LATE)
    theirs, baseline = script(folder)
    ours, slots = raysearch.load(folder / "grid").trials, int(estimate["hardware"].split()[0])
    figures = {
        "one trial (s)": pure_seconds(folder / "grid") / len(ours),
        "grid (s)": grid,
        "guided, 16 configurations (s)": guided,
        "guided and late, 12 configurations (s)": late,
        "the script, scaled to the whole grid (s)": baseline,
        "grid against its pure compute time (×)": grid * slots / pure_seconds(folder / "grid"),
        "estimate against the grid's time (×)": (estimate["search_seconds"] + estimate["final_seconds"])
        / grid,
        "speed-up of the grid over the script (×)": baseline / grid,
        "speed-up of guided search over the script (×)": baseline / guided,
        "speed-up of guided search with late augmentation over the script (×)": baseline / late,
    }
    for name in ("grid", "guided", "late"):
        pick = raysearch.load(folder / name).selection.set_index("family").loc["patch_gaussian"]
        for score in ("clean_accuracy", "gaussian_accuracy", "relative_robustness"):
            figures[f"{name}: {score} of the pick, on validation images (%)"] = 100 * pick[score]
    for name in ("grid", "late"):
        pick = tested_pick(folder / name)
        for score in ("test_accuracy", "corruption_accuracy"):
            figures[f"{name}: {score} of the pick, {pick['label']} (%)"] = 100 * pick[score]
    pairs = ours.merge(theirs, on="augment", suffixes=("", "_script"), validate="1:1")
    for score in ("clean_accuracy", "gaussian_accuracy"):
        gaps = 100 * (pairs[score] - pairs[f"{score}_script"])
        figures[f"{score}, raysearch minus the script, mean of {len(gaps)} (points)"] = gaps.mean()
        figures[f"{score}, standard deviation of that difference (points)"] = gaps.std()
    return figures


def measure() -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        return compare(Path(folder))
