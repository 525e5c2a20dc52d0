"""The commands that the report suggests for a run."""

import math
import shlex
from typing import Any

from raysearch.report.compared_model import ComparedModel
from raysearch.report.inputs import ReportData
from raysearch.report.latency import ONNXRUNTIME, TORCH, latency_of, timed_rows
from raysearch.selection.rule import TOLERANCE
from raysearch.spec.configuration import show
from raysearch.spec.values import read_number


def command(run: ReportData, name: str, *arguments: str) -> str:
    """A `raysearch` command on this run, quoted for a POSIX shell. `run` goes where the last one did."""
    flags: list[str] = []
    if name == "run":
        name, *flags = run.manifest.launch
    location = run.location
    if location.startswith("-"):
        location = f"./{location}"
    end = flags.index("--") if "--" in flags else len(flags)  # What follows it is for sbatch.
    return shlex.join(["raysearch", name, location, *flags[:end], *arguments, *flags[end:]])


def run_with(run: ReportData, key: str, value: Any) -> str:
    """Go on with this run, with one setting changed."""
    return command(run, "run", "--set", f"{key}={_yaml(value)}")


def export_file(run: ReportData, model: ComparedModel) -> str:
    """ONNX, or the weights of a model that has no such file."""
    if not run.spec.task_spec.counts_errors:
        return "model.pth"
    trials = run.tables["trials"]
    latency = latency_of(model.rows(trials))
    others_export = (timed_rows(trials)["latency_runtime"] == ONNXRUNTIME).any()
    if latency and latency.runtime == TORCH and others_export:  # Its export failed when it was timed.
        return "model.pth"
    return "model.onnx"


def _yaml(value: Any) -> str:
    if isinstance(value, list):
        items = ", ".join(_yaml(item) for item in value)
        return f"[{items}]"
    if isinstance(value, dict):
        entries = ", ".join(f"{name}: {_yaml(item)}" for name, item in value.items())
        return "{" + entries + "}"
    if isinstance(value, float) and read_number(show(value)) != value:
        return repr(value)  # A rounded value would be another configuration, and train again.
    return show(value)


def z_up_to(accuracy: float) -> str:
    """The highest Z with one decimal that this accuracy reaches."""
    tenths = math.floor((accuracy + TOLERANCE) * 100 * 10)
    return f"{tenths / 10:g}%"
