"""The picks side by side: under noise, corruptions and attacks, and while they trained."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from raysearch.report import wording
from raysearch.report.charts import GREY, Chart, figure, shortened, spaced, text
from raysearch.report.compared_model import ComparedModel
from raysearch.report.inputs import ReportData
from raysearch.report.marks import selection_mark, trained_on
from raysearch.spec.configuration import show


def _line(
    run: ReportData, model: ComparedModel, values: pd.Series, note: str = "", mode: str = "lines+markers"
) -> go.Scatter:
    name = text(model.family + (f" ({note})" if note else ""))
    style = run.styles[model.family].trace()
    return go.Scatter(
        x=values.index.tolist(), y=values.tolist(), mode=mode, name=name, showlegend=True, **style
    )


def _accuracy_lines(run: ReportData, table: pd.DataFrame, x: str) -> list[go.Scatter]:
    """Each model's accuracy against a column, averaged over seeds and whatever else the table holds."""
    lines = []
    for model in run.models:
        rows = model.rows(table)
        if len(rows):
            lines.append(_line(run, model, 100 * rows.groupby(x)["accuracy"].mean(), _warning(rows)))
    return lines


def _warning(rows: pd.DataFrame) -> str:
    if "trained_on" in rows and rows["trained_on"].any():
        return "trained on some"
    return wording.attack_warning(rows) if "threat_model" in rows else ""


def _with_no_attack(run: ReportData, attacks: pd.DataFrame) -> pd.DataFrame:
    """Add a row at ε = 0 for each trial: its clean accuracy on the attacked images."""
    outcomes = run.tables["outcomes"]
    is_clean = (outcomes["split"] == "test") & (outcomes["measure"] == "clean")
    clean = outcomes.loc[is_clean, ["trial_id", "bits"]]
    rows = attacks.drop_duplicates(["family", "trial_id"]).merge(clean, on="trial_id")
    if rows.empty:
        return attacks
    images = int(attacks["total"].min())
    accuracies = [np.unpackbits(np.frombuffer(bits, np.uint8), count=images).mean() for bits in rows["bits"]]
    return pd.concat([attacks, rows.assign(eps=0.0, accuracy=accuracies)])


def _accuracy_figure(run: ReportData, lines: list[go.Scatter], x: str, **layout: Any) -> go.Figure:
    return figure(
        lines,
        x,
        f"{wording.capital(run.noun)} (%)",
        yaxis_hoverformat=".1f",
        hovermode="x unified",
        **{"yaxis_rangemode": "nonnegative"} | layout,
    )


def noise_charts(run: ReportData) -> Iterator[Chart]:
    gaussian = run.tables["gaussian"]
    split = "test" if any(model.evaluated for model in run.models) else run.spec.selection.split
    if lines := _accuracy_lines(run, gaussian[gaussian["split"] == split], "sigma"):
        caption = f"Gaussian noise of deviation σ on the whole of each {split} image. Pixels run from 0 to 1."
        yield Chart(
            f"{wording.capital(run.noun)} against σ",
            caption,
            _accuracy_figure(run, lines, "σ", xaxis_rangemode="tozero"),
        )


def severity_charts(run: ReportData) -> Iterator[Chart]:
    cells = run.tables["corruptions"]
    cells = cells[cells["corruption"].isin(run.averaged_corruptions)]
    # While some cells are missing, compare the models on those that they all have.
    models = cells.groupby(["corruption", "severity"])["trial_id"].transform("nunique")
    cells = cells[models == models.max()]
    if lines := _accuracy_lines(run, cells, "severity"):
        sources = " or ".join(cells["source"].unique())
        corruptions = wording.count(cells["corruption"].nunique(), f"{sources} corruption")
        mark = selection_mark(run, cells["corruption"])
        caption = f"The mean over {corruptions}."
        if mark:
            caption += f" It {mark}."
        drawing = _accuracy_figure(run, lines, "Severity", xaxis_dtick=1)
        yield Chart(f"{wording.capital(run.noun)} against severity", caption, drawing)


def corruption_charts(run: ReportData) -> Iterator[Chart]:
    errors = run.tables["corruption_errors"].dropna(subset="ce")
    normalizer = run.normalizer
    names = list(errors["corruption"].unique())
    ticks = [_corruption_label(run, name) for name in names]
    dots = []
    for model in run.models:
        rows = model.rows(errors)
        if model.family == normalizer or rows.empty:
            continue
        seen = trained_on(run, model, names)
        dots.append(
            go.Scatter(
                x=rows.groupby("corruption")["ce"].mean().reindex(names).tolist(),
                y=list(range(len(names))),
                mode="markers+text",
                name=text(f"{model.family} (○ trained on)" if seen else model.family),
                showlegend=True,
                marker=run.styles[model.family].trace()["marker"] | {"size": 9, "opacity": 0.9},
                text=["○" if name in seen else "" for name in names],
                textposition="middle right",
            )
        )
    if dots:
        drawing = figure(
            dots,
            "CE (lower is better)",
            height=max(340, 110 + 18 * len(names)),
            xaxis_hoverformat=".3f",
            yaxis={"autorange": "reversed", "tickvals": list(range(len(names))), "ticktext": ticks},
            shapes=[
                {"type": "line", "x0": 1, "x1": 1, "yref": "paper", "y0": 0, "y1": 1, "line_color": GREY}
            ],
        )
        caption = (
            f"CE, the corruption error, is a model's error over the tested severities divided by that of "
            f"{normalizer}, which is the line at 1."
        )
        if set(names) & set(run.selected_on):
            caption += " † was used in selection."
        yield Chart("CE per corruption", caption, drawing)


def _corruption_label(run: ReportData, name: str) -> str:
    words = shortened(name.replace("_", " "))
    return f"{words} †" if name in run.selected_on else words


def attack_charts(run: ReportData) -> Iterator[Chart]:
    for _, rows in run.tables["attacks"].groupby(["attack", "norm", "steps"], dropna=False):
        rows = _with_no_attack(run, rows)
        if lines := _accuracy_lines(run, rows, "eps"):
            budgets = spaced(sorted(rows["eps"].unique().tolist()), 7)
            ticks = {"tickvals": budgets, "ticktext": list(map(show, budgets))}
            images = wording.listing(f"{total:,}" for total in sorted(rows["total"].unique()))
            yield Chart(
                f"Accuracy against ε: {wording.attack(next(rows.itertuples()))}",
                f"The share of the first {images} test images that stay correct under the attack. "
                "ε is the largest change that it may make.",
                _accuracy_figure(run, lines, "ε", xaxis=ticks, yaxis_rangemode="tozero"),
            )


def training_charts(run: ReportData) -> Iterator[Chart]:
    lines = []
    for model in run.models:
        epochs = model.rows(run.tables["epochs"])
        if len(epochs):
            mode = "lines+markers" if len(epochs) < 40 else "lines"
            lines.append(_line(run, model, epochs.groupby("epoch")["loss"].mean(), mode=mode))
    if lines:
        caption = (
            "Each model's loss on its own augmented images, so a higher curve may only mean harder images."
        )
        drawing = figure(lines, "Epoch", "Training loss", yaxis_hoverformat=".3f", hovermode="x unified")
        yield Chart("Training curves", caption, drawing)
