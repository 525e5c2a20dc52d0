"""The analyses that are drawn as curves, with all models in one chart."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from raysearch.report.charts import Chart, Style, text
from raysearch.report.charts.analysis_maps import Models

TOP, GAP, BOTTOM = 30, 60, 50
"""Pixels above the first row of panels, between rows, and below the last."""
OF_THE_DATA = {
    "original": Style("#8C510A", "circle", "solid"),
    "balanced": Style("#6A3D9A", "diamond", "solid"),
}
"""Colours that no family has, since these curves are of no model."""


def _panels(titles: Sequence[str], columns: int, height: int, **options: Any) -> go.Figure:
    """A grid of titled panels, each `height` pixels high."""
    rows = math.ceil(len(titles) / columns)
    inner = rows * (height + GAP) - GAP
    figure = make_subplots(rows, columns, subplot_titles=titles, vertical_spacing=GAP / inner, **options)
    figure.update_annotations(font_size=12)
    return figure.update_layout(template="none", height=TOP + inner + BOTTOM, margin={"t": TOP, "b": BOTTOM})


def _line(name: str, rows: pd.DataFrame, styles: Mapping[str, Style], *, is_first: bool) -> dict[str, Any]:
    legend = {"name": text(name), "legendgroup": text(name), "showlegend": is_first}
    return {"mode": "lines+markers", **legend, **styles[rows["family"].iloc[0]].trace()}


def band_accuracy(models: Models, styles: Mapping[str, Style]) -> Iterator[Chart]:
    figure = _panels(["Low-pass: keep up to the radius", "High-pass: keep beyond the radius"], 1, 160)
    for name, rows in models.items():
        for row, band in enumerate(("low", "high"), start=1):
            curve = rows[rows["band"] == band].sort_values("radius")
            look = _line(name, rows, styles, is_first=row == 1)
            figure.add_scatter(x=curve["radius"], y=curve["accuracy"], **look, row=row, col=1)
    figure.update_yaxes(title_text="Accuracy", tickformat=".0%", range=[0, 1.03])
    yield Chart("", "", figure.update_xaxes(title_text="Radius (cycles per image)", row=2), wide=True)


def spectrum(table: pd.DataFrame, fits: pd.DataFrame) -> Iterator[Chart]:
    figure = _panels(["Share of the power, π", "Entropy, −π ln π"], 1, 160)
    for fit in fits.sort_values("images", ascending=False).itertuples():
        rings = table[table["images"] == fit.images].sort_values("ring")
        name = "Original images" if fit.images == "original" else f"After BaSS, τ {fit.tau:.3g}"
        name += f": α {fit.alpha:.2f}, Pareto radius {fit.pareto_radius}"
        look = {"name": name, "legendgroup": name, **OF_THE_DATA[fit.images].trace()}
        common, line = {"x": rings["radius"], "col": 1, **look}, fit.scale * rings["radius"] ** -fit.alpha
        figure.add_scatter(y=rings["share"], mode="markers", showlegend=True, row=1, **common)
        figure.add_scatter(y=line, mode="lines", row=1, **common)
        figure.add_scatter(y=rings["entropy"], mode="lines+markers", row=2, **common)
    figure.update_xaxes(
        type="log", dtick="D2" if table["radius"].max() > 8 else "D1", minorloglabels="complete"
    )
    figure.update_xaxes(title_text="Radius (cycles per image)", row=2)
    figure.update_yaxes(type="log", dtick=1, exponentformat="power", title_text="Share", row=1)
    yield Chart("", "", figure.update_yaxes(title_text="Entropy", row=2), wide=True)


def gradient_spectrum(models: Models, styles: Mapping[str, Style]) -> Iterator[Chart]:
    ranks = sorted(pd.concat(models.values())["rank"].unique())
    titles = [{0: "Strongest", 1: "Weakest"}.get(rank, f"{rank:.0%} down the ranks") for rank in ranks]
    figure = _panels(titles, 2, 100, shared_xaxes="all", horizontal_spacing=0.14)
    for name, rows in models.items():
        label = f"{name}, per patch" if rows["patch"].notna().any() else name
        for index, rank in enumerate(ranks):
            curve = rows[rows["rank"] == rank].sort_values("radius")
            look = _line(label, rows, styles, is_first=index == 0) | {"marker_maxdisplayed": 4}
            place = {"row": index // 2 + 1, "col": index % 2 + 1}
            figure.add_scatter(x=curve["radius"], y=curve["density"], **look, **place)
    figure.update_xaxes(showticklabels=True).update_xaxes(title_text="Radius", row=math.ceil(len(ranks) / 2))
    figure.update_yaxes(rangemode="tozero", nticks=4).update_yaxes(title_text="Density", col=1)
    yield Chart("", "", figure, wide=True)
