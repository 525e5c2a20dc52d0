"""The list of commands. Each imports what it needs when it runs, so `--help` loads neither torch nor Ray."""

from collections.abc import Callable
from typing import Annotated

import typer
from typer import Option

from raysearch.cli import audit, doctor, export, launch, predict, saved_run, search, spaces
from raysearch.version import __version__

# In the order of `--help`, with the example that a command's help ends on.
COMMANDS: list[tuple[Callable[..., None], str]] = [
    (search.demo, "demo --out runs/demo"),
    (spaces.init, "init cifar10_quick"),
    (search.plan, "plan cifar10_quick.yaml --estimate"),
    (search.run, "run photos --minutes 15"),
    (audit.audit, "audit resnet18 --weights model.pth --data photos"),
    (audit.compare, "compare runs/old new.onnx --require 'test_accuracy >= first - 1%'"),
    (saved_run.select, "select runs/demo --min-clean-accuracy 'baseline - 2%'"),
    (saved_run.evaluate, "evaluate runs/demo --all"),
    (saved_run.analyze, "analyze runs/demo --only heat_map"),
    (saved_run.report, "report runs/demo"),
    (export.export, "export runs/demo --to model.onnx"),
    (predict.predict, "predict runs/my_images new_photos/"),
    (saved_run.clean, "clean runs/demo --dry-run"),
    (doctor.doctor, "doctor --address auto"),
    (spaces.schema, "schema"),
    (launch.submit, "submit space.yaml --hosts gpu1,gpu2"),
    (launch.fetch, "fetch runs/demo"),
    (launch.stop, "stop runs/demo"),
    (launch.status, "status runs/demo"),
]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"raysearch {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


def make_app() -> typer.Typer:
    app = typer.Typer(
        help="Find the image model and the augmentation that are most robust without costing accuracy.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        callback=_options,
    )
    for command, example in COMMANDS:
        # \b keeps the lines from being wrapped.
        app.command(epilog=f"\b\nExample:\n  raysearch {example}")(command)
    return app


app = make_app()
