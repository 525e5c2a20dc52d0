"""The commands that the report suggests, whole and quoted for a POSIX shell."""

import math
import shlex
from typing import Any

from raysearch.report.inputs import ReportData
from raysearch.selection.rule import TOLERANCE
from raysearch.spec.configuration import show
from raysearch.spec.values import read_number


def command(run: ReportData, name: str, *arguments: str) -> str:
    location = f"./{run.location}" if run.location.startswith("-") else run.location
    return shlex.join(["raysearch", name, location, *arguments])


def run_with(run: ReportData, key: str, value: Any) -> str:
    """Go on with this run, with one setting changed."""
    return command(run, "run", "--set", f"{key}={_yaml(value)}")


def _yaml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{name}: {_yaml(item)}' for name, item in value.items())}}}"
    # A rounded value would be another configuration, and train again.
    return repr(value) if isinstance(value, float) and read_number(show(value)) != value else show(value)


def z_up_to(accuracy: float, digits: int = 1) -> str:
    """The highest Z with so many decimals that this accuracy reaches."""
    return f"{math.floor((accuracy + TOLERANCE) * 100 * 10**digits) / 10**digits:g}%"
