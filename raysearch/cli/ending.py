"""How a command that did work ends: the outcome on screen, and the exit code."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn

import typer

if TYPE_CHECKING:
    from raysearch.pipeline.publish import Published
    from raysearch.results.requirements import Requirement


def finish(
    published: "Published", *, is_complete: bool, rules: "Sequence[Requirement]" = (), as_json: bool = False
) -> NoReturn:
    from raysearch.api import load
    from raysearch.cli.views import show_gate, show_outcome

    results = load(published.folder.location)
    (run,) = results.runs.values()
    if not as_json:
        show_outcome(results, published)
    rules_are_met = show_gate(run, published, rules, as_json)
    if not is_complete:
        raise typer.Exit(1)
    if run.spec.spaces and results.selection.empty:  # A search without a pick.
        raise typer.Exit(1)
    if not rules_are_met:
        raise typer.Exit(3)
    raise typer.Exit(0)
