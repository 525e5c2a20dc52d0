"""The picks side by side: under noise, corruptions and attacks, and while they trained."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from raysearch.report import wording
from raysearch.report.charts import GREY, PALETTE, Chart, figure, spaced, text
from raysearch.report.inputs import ComparedModel, ReportData
from raysearch.report.measures import Measure
from raysearch.spec.configuration import show

MODELS_SHOWN = 5
NAME_LENGTH = 24
"""A name is cut to this many letters on an axis."""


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
    return [
        _line(run, model, 100 * rows.groupby(x)["accuracy"].mean(), _warning(rows))
        for model in run.models
        if len(rows := model.rows(table))
    ]


def _warning(rows: pd.DataFrame) -> str:
    if "trained_on" in rows and rows["trained_on"].any():
        return "trained on some"
    return wording.attack_warning(rows) if "threat_model" in rows else ""


def _with_no_attack(run: ReportData, attacks: pd.DataFrame) -> pd.DataFrame:
    """Add a row at ε = 0 for each trial: its clean accuracy on the attacked images."""
    outcomes, images = run.tables["outcomes"], int(attacks["total"].min())
    clean = outcomes.loc[
        (outcomes["split"] == "test") & (outcomes["measure"] == "clean"), ["trial_id", "bits"]
    ]
    rows = attacks.drop_duplicates(["family", "trial_id"]).merge(clean, on="trial_id")
    accuracies = [np.unpackbits(np.frombuffer(bits, np.uint8), count=images).mean() for bits in rows["bits"]]
    return pd.concat([attacks, rows.assign(eps=0.0, accuracy=accuracies)]) if len(rows) else attacks


def _accuracy_figure(run: ReportData, lines: list[go.Scatter], x: str, **layout: Any) -> go.Figure:
    return figure(
        lines,
        x,
        f"{wording.capital(run.noun)} (%)",
        yaxis_hoverformat=".1f",
        hovermode="x unified",
        **{"yaxis_rangemode": "nonnegative"} | layout,
    )


def verdict_chart(run: ReportData, robust: Measure, clean: Measure, first: list[ComparedModel]) -> Chart:
    """The `first` models, the anchor, and the most robust others. A lone model has its worst corruptions."""
    known = [at for at in range(len(run.models)) if robust.known(at)]
    known.sort(
        key=lambda at: (
            run.models[at] not in first,
            at != run.position(run.anchor),
            -robust.shipped[at].value,
        )
    )
    known = known[:MODELS_SHOWN]
    models = [run.models[at] for at in known]
    names = [_cut(own.family) + ("" if run.reaches_z(own.family) else "<br>(below Z)") for own in models]
    series = {measure.title: [measure.shipped[at].value for at in known] for measure in (robust, clean)}
    errors = first[0].rows(run.tables["corruption_errors"]).groupby("corruption")["error"].mean()
    if len(known) == 1 and len(errors):
        worst = errors.nlargest(MODELS_SHOWN)
        names, under = (
            list(map(_cut, worst.index)),
            wording.capital(f"{run.noun} under its worst corruptions"),
        )
        series = {under: list(1 - worst), clean.title: series[clean.title] * len(worst)}
    bars = [
        go.Bar(
            x=[100 * value for value in values],
            y=list(range(len(names))),
            orientation="h",
            name=text(title),
            showlegend=True,
            marker_color=colour,
            texttemplate="%{x:.1f}",
            textposition="outside",
            cliponaxis=False,
            hoverinfo="skip",
        )
        for (title, values), colour in zip(series.items(), (PALETTE[0], "#C5CBD3"), strict=False)
    ]
    rows = {
        "autorange": "reversed",
        "tickvals": list(range(len(names))),
        "ticktext": names,
        "showgrid": False,
    }
    scale = {"range": [0, 108], "ticksuffix": "%", "dtick": 25}
    rows["ticklabelstandoff"] = 8
    height = max(100 + 44 * len(names), 220)
    caption = "The bars are means over seeds." if any(len(model.evaluated) > 1 for model in models) else ""
    return Chart("", caption, figure(bars, height=height, xaxis=scale, yaxis=rows, bargap=0.25))


def _cut(name: str) -> str:
    return text(name if len(name) <= NAME_LENGTH else "…" + name[-NAME_LENGTH:])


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
        mark = run.selection_mark(cells["corruption"])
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
    dots = [
        go.Scatter(
            x=rows.groupby("corruption")["ce"].mean().reindex(names).tolist(),
            y=list(range(len(names))),
            mode="markers+text",
            name=text(model.family + (" (○ trained on)" if run.trained_on(model, names) else "")),
            showlegend=True,
            marker=run.styles[model.family].trace()["marker"] | {"size": 9, "opacity": 0.9},
            text=["○" if run.trained_on(model, [name]) else "" for name in names],
            textposition="middle right",
        )
        for model in run.models
        if model.family != normalizer and len(rows := model.rows(errors))
    ]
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
    words = _cut(name.replace("_", " "))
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
    lines = [
        _line(
            run,
            model,
            rows.groupby("epoch")["loss"].mean(),
            mode="lines+markers" if len(rows) < 40 else "lines",
        )
        for model in run.models
        if len(rows := model.rows(run.tables["epochs"]))
    ]
    if lines:
        caption = (
            "Each model's loss on its own augmented images, so a higher curve may only mean harder images."
        )
        drawing = figure(lines, "Epoch", "Training loss", yaxis_hoverformat=".3f", hovermode="x unified")
        yield Chart("Training curves", caption, drawing)
