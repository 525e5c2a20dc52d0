"""The commands that measure finished models."""

import re
from typing import Annotated, Any

from typer import Option

from raysearch.cli.options import (
    Address,
    Bgr,
    InProcess,
    Json,
    Mean,
    Models,
    Out,
    Require,
    Set,
    Std,
    Trust,
    Weights,
)
from raysearch.cli.search import run_and_exit
from raysearch.cluster.placement import Placement


def audit(
    models: Models,
    data: Annotated[str, Option(metavar="SOURCE", help="Labelled images, as in `data.source`.")],
    weights: Weights = None,
    mean: Mean = None,
    std: Std = None,
    bgr: Bgr = False,
    trust: Trust = False,
    out: Out = None,
    overrides: Set = None,
    address: Address = None,
    in_process: InProcess = False,
    require: Require = None,
    as_json: Json = False,
) -> None:
    """Measure how robust finished models are. Trains nothing."""
    from raysearch.api.given_runs import runs_as_files
    from raysearch.pipeline.audit_arguments import audit_spec
    from raysearch.pipeline.destination import run_folder

    placement = Placement(address, in_process)
    with runs_as_files(models, overrides or (), trust=trust) as (given, settings):
        spec = audit_spec(
            given,
            data,
            weights=weights or (),
            mean=_channel_values(mean),
            std=_channel_values(std),
            bgr=bgr or None,
            trust=trust,
            overrides=settings,
        )
        run_and_exit(spec, run_folder(spec, out), placement, require, as_json)


def compare(
    models: Models,
    data: Annotated[
        str | None, Option(metavar="SOURCE", help="Labelled images. By default the first run's test images.")
    ] = None,
    weights: Weights = None,
    mean: Mean = None,
    std: Std = None,
    bgr: Bgr = False,
    trust: Trust = False,
    out: Out = None,
    overrides: Set = None,
    address: Address = None,
    in_process: InProcess = False,
    require: Require = None,
    as_json: Json = False,
) -> None:
    """Score runs and model files on the same images, and say which is better."""
    from raysearch.api.comparison import comparison_settings

    images, settings = comparison_settings(models, data, trust=trust)
    settings += overrides or ()
    source: Any = images  # A run's settings under `data`, which no command line can give.
    audit(
        models, source, weights, mean, std, bgr, trust, out, settings, address, in_process, require, as_json
    )


def _channel_values(text: str | None) -> list[str] | None:
    """The numbers of `0.5,0.5,0.5` or `[0.5, 0.5, 0.5]`, still as text."""
    if text is None:
        return None
    return re.findall(r"[^\s,\[\]()]+", text)
