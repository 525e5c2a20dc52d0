"""The commands and their flags. Each imports what it needs, so `--help` loads neither torch nor Ray."""

import contextlib
import json
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer
from typer import Argument, Option

from raysearch.cluster.placement import Placement
from raysearch.version import __version__

if TYPE_CHECKING:
    from raysearch.pipeline.planner.timed_search import TimeLimit
    from raysearch.pipeline.publish import Published
    from raysearch.results.requirements import Requirement
    from raysearch.spec import Spec
    from raysearch.store.folder import Folder

app = typer.Typer(
    help="Find the image model and the augmentation that are most robust without costing accuracy.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

SpecOrRun = Annotated[
    str, Argument(metavar="SPEC", help="A search-space file, a folder of labelled images, or a run folder.")
]
RunFolder = Annotated[str, Argument(metavar="RUN", help="A run folder, or its s3:// URI.")]
Out = Annotated[str | None, Option(metavar="DIR", help="The run folder or URI. By default runs/<name>.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY.PATH=VALUE", help="Override one setting.")]
Address = Annotated[
    str | None, Option(help="A running Ray: host:port, or auto. By default a private one starts.")
]
Minutes = Annotated[
    float | None,
    Option(
        metavar="N",
        help="End in about this time. Images get the best search that fits: 30 by default.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
InProcess = Annotated[
    bool, Option("--in-process", help="Work in this process, one piece at a time. Needs no Ray.")
]
Family = Annotated[str | None, Option(metavar="NAME", help="This family's pick.")]
TrialId = Annotated[str | None, Option(metavar="ID", help="This trial.")]
Require = Annotated[
    list[str] | None,
    Option(metavar="RULE", help="Exit 3 unless this holds, such as 'corruption_accuracy >= 70%'."),
]
Models = Annotated[
    list[str],
    Argument(
        metavar="MODEL…",
        help="A run folder, FILE.onnx, FILE.pt2, a timm name, torchvision:NAME or module:function.",
    ),
]
Weights = Annotated[
    list[str] | None, Option(metavar="FILE", help="A state dict. Repeat it to compare several.")
]
Mean = Annotated[str | None, Option(metavar="R,G,B", help="Subtracted from pixels that run from 0 to 1.")]
Std = Annotated[str | None, Option(metavar="R,G,B", help="What they are then divided by.")]
Bgr = Annotated[bool, Option("--bgr", help="The model takes blue first, as OpenCV reads images.")]
Trust = Annotated[bool, Option("--trust", help="Run the code in a .pt2, or in someone else's run folder.")]


def example(arguments: str) -> str:
    return f"\b\nExample:\n  raysearch {arguments}"  # \b keeps the lines from being wrapped.


def _print_version(asked: bool) -> None:
    if asked:
        print(f"raysearch {__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


def _finish(
    published: "Published", *, is_complete: bool, rules: "Sequence[Requirement]" = (), as_json: bool = False
) -> NoReturn:
    from raysearch.api import load
    from raysearch.cli.views import show_gate, show_outcome

    results = load(published.folder.location)
    (run,) = results.runs.values()
    if not as_json:
        show_outcome(results, published)
    is_met = show_gate(run, published, rules, as_json)
    raise typer.Exit(
        1 if not (is_complete and (len(results.selection) or run.spec.is_audit)) else 0 if is_met else 3
    )


def _timed_search(
    source: str, out: Out, overrides: Set, minutes: Minutes, placement: Placement, as_json: bool
) -> "tuple[Spec, Folder, TimeLimit | None]":
    started = time.monotonic()
    from raysearch.cli.live import LiveWatcher
    from raysearch.cli.own_use import own_stdout
    from raysearch.pipeline.planner.folder_search import holds_images
    from raysearch.pipeline.planner.timed_search import timed_search

    if holds_images(source):
        from raysearch.hardware import keep_freed_memory

        keep_freed_memory()  # As in the workers, whose steps the planner times.
    with own_stdout() if as_json else contextlib.nullcontext(), LiveWatcher() as watcher:
        return timed_search(source, out, overrides or (), minutes, placement, watcher, started)


def _run(
    spec: "Spec",
    folder: "Folder",
    placement: Placement,
    require: Require,
    as_json: bool,
    limit: "TimeLimit | None" = None,
) -> NoReturn:
    from raysearch.cli.live import LiveWatcher
    from raysearch.cli.own_use import own_stdout
    from raysearch.results.requirements import Requirement

    rules = [Requirement.read(text, spec) for text in require or ()]
    with (
        own_stdout() if as_json else contextlib.nullcontext(),
        LiveWatcher(plain=placement.in_process) as watcher,
    ):
        from raysearch.hardware import keep_freed_memory
        from raysearch.pipeline import stages

        keep_freed_memory()
        published = stages.run(spec, folder, placement, watcher, limit)
    _finish(published, is_complete=not published.unfinished, rules=rules, as_json=as_json)


@app.command(epilog=example("demo --out runs/demo"))
def demo(out: Out = None, in_process: InProcess = False) -> None:
    """Run the whole pipeline, offline, on handwritten digits."""
    from raysearch.spec.shipped import shipped_spaces

    run(str(shipped_spaces()["demo"]), out, in_process=in_process)


@app.command(epilog=example("init cifar10_quick"))
def init(name: Annotated[str | None, Argument(help="Leave out to list them.")] = None) -> None:
    """Copy a shipped search space into the current folder."""
    from raysearch.spec.shipped import copy_space, headline, shipped_spaces

    if name is None:
        for each, path in shipped_spaces().items():
            print(f"{each:38} {headline(path)}")
    else:
        file = copy_space(name, Path()).name
        print(f"Wrote {file}. Edit it, check it with `raysearch plan {file}`, then `raysearch run {file}`.")


@app.command(epilog=example("plan cifar10_quick.yaml --estimate"))
def plan(
    spec: SpecOrRun,
    out: Out = None,
    overrides: Set = None,
    estimate: Annotated[
        bool, Option("--estimate", help="Time a few real steps; project hours and disk.")
    ] = False,
    as_json: Json = False,
    minutes: Minutes = None,
) -> None:
    """Check a spec and its data, and list its trials and which are done. Starts no Ray."""
    checked, folder, limit = _timed_search(spec, out, overrides, minutes, Placement(), as_json)
    from raysearch.cli.views import show_plan
    from raysearch.pipeline.plan import make_plan

    with contextlib.redirect_stdout(sys.stderr):  # What the user's code prints must not spoil the JSON.
        planned, cost = make_plan(checked, folder, thorough=estimate), None
        if estimate:
            from raysearch.hardware import keep_freed_memory
            from raysearch.pipeline.estimate import estimate_cost

            keep_freed_memory()
            cost = estimate_cost(checked, folder, reuse=limit is not None)
    show_plan(checked, folder, planned, cost, as_json)


@app.command(epilog=example("run photos --minutes 15"))
def run(
    spec: SpecOrRun,
    out: Out = None,
    overrides: Set = None,
    address: Address = None,
    in_process: InProcess = False,
    require: Require = None,
    as_json: Json = False,
    minutes: Minutes = None,
) -> None:
    """Search, select, evaluate and report. The same command again does only what is missing."""
    placement = Placement(address, in_process)
    checked, folder, limit = _timed_search(spec, out, overrides, minutes, placement, as_json)
    _run(checked, folder, placement, require, as_json, limit)


@app.command(epilog=example("audit resnet18 --weights model.pth --data photos"))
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
    from raysearch.pipeline.arguments import audit_spec, run_folder

    means, deviations = (None if text is None else re.findall(r"[^\s,\[\]()]+", text) for text in (mean, std))
    placement = Placement(address, in_process)
    with runs_as_files(models, overrides or (), trust=trust) as (given, settings):
        spec = audit_spec(
            given,
            data,
            weights=weights or (),
            mean=means,
            std=deviations,
            bgr=bgr or None,
            trust=trust,
            overrides=settings,
        )
        _run(spec, run_folder(spec, out), placement, require, as_json)


@app.command(epilog=example("compare runs/old new.onnx --require 'test_accuracy >= first - 1%'"))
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


@app.command(epilog=example("select runs/demo --min-clean-accuracy 'baseline - 2%'"))
def select(
    run: RunFolder,
    min_clean_accuracy: Annotated[
        str | None, Option(metavar="Z", help="Such as 96.5% or 'baseline - 1%'.")
    ] = None,
    metric: Annotated[str | None, Option(help="What to rank by, as in `selection.metric`.")] = None,
    as_json: Json = False,
) -> None:
    """Print what the rule would pick. Changes nothing."""
    from raysearch.api.results import Run
    from raysearch.cli.views import show_selection, show_trained_on, warn_of

    saved = Run(run)
    show_selection(saved.select(min_clean_accuracy, metric), as_json)
    if not as_json:
        show_trained_on(saved.spec, saved.spec.selection.scored_corruptions)
    warn_of(saved.unfinished)


@app.command(epilog=example("evaluate runs/demo --all"))
def evaluate(
    run: RunFolder,
    trial: Annotated[list[str] | None, Option(metavar="ID", help="Evaluate this trial too.")] = None,
    everything: Annotated[bool, Option("--all", help="Evaluate every completed trial.")] = False,
    address: Address = None,
    in_process: InProcess = False,
) -> None:
    """Run the final stage, for the picks or for other trials."""
    from raysearch.cli.live import LiveWatcher
    from raysearch.results.lookup import completed_trials, find_trial
    from raysearch.results.run_state import RunState
    from raysearch.store.folder import Folder

    saved = RunState.open(Folder(run))
    trials = (
        list(completed_trials(saved)) if everything else [find_trial(saved, t).trial_id for t in trial or ()]
    )
    from raysearch.pipeline import stages

    with LiveWatcher(plain=in_process) as watcher:
        published = stages.evaluate(saved, Placement(address, in_process), watcher, trials=trials)
    left = published.unfinished
    _finish(published, is_complete=not (left.jobs or left.damaged))


@app.command(epilog=example("analyze runs/demo --only heat_map"))
def analyze(
    run: RunFolder,
    only: Annotated[
        list[str] | None, Option(metavar="NAME", help="Run this analysis, not all of them.")
    ] = None,
    images: Annotated[int | None, Option(help="How many test images to use.")] = None,
    address: Address = None,
    in_process: InProcess = False,
) -> None:
    """Run the frequency analyses on the picks, and add them to the report."""
    from raysearch.cli.live import LiveWatcher
    from raysearch.results.lookup import choose_analyses
    from raysearch.results.run_state import RunState
    from raysearch.store.folder import Folder

    saved = RunState.open(Folder(run))
    analyses = choose_analyses(saved, only, images)
    from raysearch.pipeline import stages

    with LiveWatcher(plain=in_process) as watcher:
        published = stages.evaluate(saved, Placement(address, in_process), watcher, analyses=analyses)
    left = published.unfinished
    _finish(published, is_complete=not (left.jobs or left.damaged))


@app.command(epilog=example("report runs/demo"))
def report(run: RunFolder, require: Require = None, as_json: Json = False) -> None:
    """Write the tables, report.html and report.md again, and print the verdict."""
    from raysearch.api.results import Run
    from raysearch.cli.live import LiveWatcher
    from raysearch.cli.own_use import own_stdout
    from raysearch.cli.views import show_gate
    from raysearch.pipeline.publish import publish_again
    from raysearch.results.requirements import Requirement

    saved = Run(run)
    rules = [Requirement.read(text, saved.spec) for text in require or ()]
    with own_stdout() if as_json else contextlib.nullcontext(), LiveWatcher() as watcher:
        published = publish_again(saved.folder, watcher)
    if not as_json:
        print(*published.verdict, f"\nReport: {saved.folder}/{published.report}", sep="\n")
    is_met = show_gate(Run(run), published, rules, as_json)
    if published.unfinished.damaged or (rules and published.unfinished):
        raise typer.Exit(1)
    raise typer.Exit(0 if is_met else 3)


@app.command(epilog=example("export runs/demo --to model.onnx"))
def export(
    run: RunFolder,
    to: Annotated[Path, Option(metavar="FILE", help="Ends in .pt2, .onnx, .safetensors or .pth.")],
    family: Family = None,
    trial: TrialId = None,
    force: Annotated[bool, Option("--force", help="Replace a file that is there.")] = False,
) -> None:
    """Write a model for use without raysearch: by default, the one that the verdict names."""
    from raysearch.cli.own_use import export_pick

    export_pick(run, family, trial, to, force=force)


@app.command(epilog=example("predict runs/my_images new_photos/"))
def predict(
    run: RunFolder,
    images: Annotated[list[Path], Argument(metavar="IMAGE_OR_FOLDER…")],
    family: Family = None,
    trial: TrialId = None,
) -> None:
    """Label image files as CSV, or find their boxes as COCO JSON: by default, with the verdict's model."""
    from raysearch.cli.own_use import print_predictions

    raise typer.Exit(0 if print_predictions(run, family, trial, images) else 1)


@app.command(epilog=example("clean runs/demo --dry-run"))
def clean(
    run: RunFolder, dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False
) -> None:
    """Remove the weights of trials that no search here picked. Tables and the report stay."""
    from raysearch.cli.views import show_cleaning
    from raysearch.pipeline.clean import clean
    from raysearch.store.folder import Folder

    clean(Folder(run), show_cleaning, dry_run=dry_run)
    print("Nothing was removed." if dry_run else "Done.")


@app.command(epilog=example("doctor --address auto"))
def doctor(
    address: Annotated[
        str | None, Option(help="A running Ray: host:port, or auto. By default, this machine alone.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Try each node's devices, and say what to change. Takes about a minute."""
    from raysearch.cli.doctor import show_diagnoses
    from raysearch.cluster.doctor.diagnosis import diagnose

    show_diagnoses(diagnoses := diagnose(address), as_json)
    raise typer.Exit(1 if any(each.advice for each in diagnoses) else 0)


@app.command(epilog=example("schema"))
def schema() -> None:
    """Print the JSON Schema of a search-space file, for an editor."""
    from raysearch.spec.schema import spec_schema

    print(json.dumps(spec_schema(), indent=2))
