"""Numbers and tables for the terminal. Cells are `Text`, so that a name is never read as markup."""

from collections.abc import Iterable, Sequence

import pandas as pd
from rich import box
from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from raysearch.results.progress import Progress, RunningTrial
from raysearch.spec.metrics import trial_scores
from raysearch.units import duration, percent

RUNNING_SHOWN = 8
TEST_HEADINGS = {
    "test_accuracy": "Test clean",
    "test_gaussian_accuracy": "Test Gaussian",
    "corruption_accuracy_subset": "Test corrupted",
    "shifted_accuracy": "Test shifted",
    "mce": "mCE",
    "map50": "Test AP50",
    "rpc": "rPC",
}


def score_headings() -> dict[str, str]:
    return {column: metric.heading for column, metric in trial_scores().items() if not metric.minus}


def table(names: Sequence[str], rows: Iterable[Sequence[object]], numbers_from: int = 2) -> Table:
    columns = (
        Column(Text(name), justify="right" if index >= numbers_from else "left", overflow="fold")
        for index, name in enumerate(names)
    )
    result = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        result.add_row(*(Text(str(cell)) for cell in row))
    return result


def picks_table(picks: pd.DataFrame, heading: str = "Pick") -> Table:
    headings = score_headings() | TEST_HEADINGS
    shown = [name for name in headings if name in picks and picks[name].notna().any()]
    rows = (
        [
            f"{pick['family']}{' *' if pick['overall'] else ''}",
            f"{pick['label']}{'' if pick['meets_minimum'] else ' (below Z)'}",
            *(_figure(name, pick[name]) for name in shown),
        ]
        for pick in picks.to_dict("records")
    )
    return table(["Family", heading, *(headings[name] for name in shown)], rows)


def finished_table(summary: pd.DataFrame) -> Table:
    """From rows of `summary`, of models that the run did not train."""
    shown = [name for name in TEST_HEADINGS if name in summary and summary[name].notna().any()]
    rows = (
        [model["family"], model["label"], *(_figure(name, model[name]) for name in shown)]
        for model in summary.to_dict("records")
    )
    return table(["Name", "Model", *(TEST_HEADINGS[name] for name in shown)], rows)


def _figure(column: str, value: float) -> str:
    return f"{value:.3f}" if column == "mce" and pd.notna(value) else percent(value, missing="")


def progress_counts(progress: Progress) -> str:
    others = ", ".join(
        f"{count} {status}" for status, count in progress.ended.items() if status != "completed"
    )
    line = f"Trials: {sum(progress.ended.values())} done"
    if others:
        line += f" ({others})"
    line += f", {len(progress.running)} running, {progress.left} left"
    if progress.seconds_left is not None:
        line += f"; about {duration(progress.seconds_left, short=True)} to go"
    return f"{line}."


def progress_line(progress: Progress) -> str:
    leaders = progress.leaders[progress.leaders["overall"].astype(bool)].to_dict("records")
    line = progress_counts(progress)
    for leader in leaders:
        scored = {column: heading for column, heading in score_headings().items() if pd.notna(leader[column])}
        scores = ", ".join(f"{heading} {percent(leader[column])}" for column, heading in scored.items())
        line += f" Leader: {leader['family']} ({leader['label']}). {scores}."
    return line


def progress_view(progress: Progress) -> Group:
    parts: list[Text | Table] = [Text(progress_counts(progress), style="bold")]
    if progress.running:
        rows = map(_running_row, progress.running[:RUNNING_SHOWN])
        parts += [Text(), table(["Family", "Running", "Seed", "Epoch", "Loss", "Validation"], rows)]
    if len(progress.leaders):
        parts += [Text(), picks_table(progress.leaders, "Leader")]
    return Group(*parts)


def _running_row(trial: RunningTrial) -> list[object]:
    loss = "" if trial.loss is None else f"{trial.loss:.3f}"
    accuracy = "" if trial.validation_accuracy is None else percent(trial.validation_accuracy)
    return [trial.family, trial.label, trial.seed, f"{trial.epoch}/{trial.epochs}", loss, accuracy]
