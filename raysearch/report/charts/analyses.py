"""The frequency analyses, as a map for each model on shared scales, or as curves of all the models."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from raysearch.report.charts import SCALE, Chart, Style, figure, text

Models = Mapping[str, pd.DataFrame]
"""Each model's rows of one analysis, by its name."""
MIN_LOSS = 1e-3
"""The dark end of the landscapes' logarithmic scale goes no lower."""
HEAT = {"error": "Error", "first_layer_relative_change": "First layer’s change"}
TOP = 30
GAP = 60
BOTTOM = 50
"""Pixels above the first row of panels, between rows, and below the last."""
OF_THE_DATA = {
    "original": Style("#8C510A", "circle", "solid"),
    "balanced": Style("#6A3D9A", "diamond", "solid"),
}
"""Colours that no family has, since these curves are of no model."""


def _colours(
    title: str, x: float, length: float, marks: Sequence[float], labels: Sequence[str]
) -> dict[str, Any]:
    """A colour axis from the first mark to the last, with its bar above the maps."""
    place = {"orientation": "h", "x": x, "len": length, "y": 1.02, "yanchor": "bottom", "thickness": 10}
    ticks = {"tickvals": list(marks), "ticktext": list(labels), "tickangle": 0, "tickfont": {"size": 11}}
    heading = {"text": title, "side": "top", "font": {"size": 12}}
    bar = {**place, **ticks, "title": heading}
    return {"colorscale": SCALE, "cmin": marks[0], "cmax": marks[-1], "colorbar": bar}


def _maps(grids: Sequence[pd.DataFrame], axes: Sequence[str], hover: str, height: int) -> go.Figure:
    """A row of square maps. The i-th is coloured by `axes[i]`."""
    drawing = make_subplots(1, len(grids), horizontal_spacing=0.1)
    for column, (grid, axis) in enumerate(zip(grids, axes, strict=True), start=1):
        if grid.notna().any(axis=None):
            cells = {"x": grid.columns.tolist(), "y": grid.index.tolist(), "z": grid.to_numpy(float)}
            drawing.add_heatmap(**cells, coloraxis=axis, name="", hovertemplate=hover, row=1, col=column)
            drawing.update_yaxes(scaleanchor=drawing.data[-1].xaxis, constraintoward="top", col=column)
    plain = {"constrain": "domain", "showgrid": False, "nticks": 5, "tickangle": 0, "title_font_size": 11}
    drawing.update_xaxes(plain).update_yaxes(plain)
    return drawing.update_layout(template="none", height=height, margin={"t": 75, "b": 50, "l": 50, "r": 20})


def heat_maps(models: Models) -> Iterator[Chart]:
    table = pd.concat(models.values())
    scales = {}
    for axis, x, (column, title) in zip(
        ("coloraxis", "coloraxis2"), (0.225, 0.775), HEAT.items(), strict=True
    ):
        values = table[column].astype(float).dropna()
        if len(values):  # Whole, even percentages, so that the middle mark is a whole one too.
            low = 2 * math.floor(50 * values.min())
            high = max(2 * math.ceil(50 * values.max()), low + 2)
            marks = [low / 100, (low + high) / 200, high / 100]
            scales[axis] = _colours(title, x, 0.48, marks, [f"{mark:.0%}" for mark in marks])
    for name, rows in models.items():
        grids = [rows.pivot(index="frequency_y", columns="frequency_x", values=column) for column in HEAT]
        drawing = _maps(grids, ("coloraxis", "coloraxis2"), "frequency %{x}, %{y}: %{z:.1%}", 300)
        drawing.update_xaxes(title_text="Cycles across").update_yaxes(autorange="reversed")
        drawing.update_yaxes(title_text="Cycles down", col=1)
        drawing.update_layout(**scales)
        yield Chart(name, "", drawing)


def _mosaic(rows: pd.DataFrame) -> np.ndarray:
    """RGB levels, H×W×3: the filters in up to four lines, strongest first, with zero as mid-grey."""
    strength = (rows["weight"].astype(float) ** 2).groupby(rows["filter"]).sum()
    height = int(rows["row"].max()) + 1
    width = int(rows["column"].max()) + 1
    weights = rows.sort_values(["filter", "row", "column", "channel"])["weight"].fillna(0).to_numpy(float)
    weights = weights.reshape(len(strength), height, width, -1)[np.argsort(-strength.to_numpy())]
    if weights.shape[3] != 3:
        weights = weights.mean(3, keepdims=True).repeat(3, 3)
    levels = 127.5 * (1 + weights / (np.abs(weights).max() or 1))
    across = math.ceil(len(levels) / 4)
    tiles = np.pad(levels, ((0, -len(levels) % across), (0, 1), (0, 1), (0, 0)), constant_values=255)
    lines = tiles.reshape(-1, across, *tiles.shape[1:]).swapaxes(1, 2)
    mosaic: np.ndarray = lines.reshape(-1, across * (width + 1), 3).round().astype(np.uint8)
    return mosaic


def filters(models: Models) -> Iterator[Chart]:
    for name, rows in models.items():
        drawing = figure([go.Image(z=_mosaic(rows), hoverinfo="skip")], height=120, margin={"t": 0, "b": 0})
        yield Chart(name, "", drawing.update_xaxes(visible=False).update_yaxes(visible=False))


def landscapes(models: Models) -> Iterator[Chart]:
    table = pd.concat(models.values())
    bands = [band for band in ("whole", "low", "high") if (table["band"] == band).any()]
    losses = table["loss"].astype(float).dropna().clip(MIN_LOSS)
    if losses.empty:
        losses = pd.Series([1.0])
    marks = np.geomspace(losses.min(), max(losses.max(), 1.1 * losses.min()), 4)
    scale = _colours("Loss", 0.5, 0.9, np.log10(marks).tolist(), [f"{mark:.3g}" for mark in marks])
    radius = table["radius"].max()
    for name, rows in models.items():
        grids = [rows[rows["band"] == band].pivot(index="y", columns="x", values="loss") for band in bands]
        drawing = _maps(grids, ["coloraxis"] * len(bands), "%{x}, %{y}: loss %{text}", 270)
        for trace in drawing.data:
            trace.update(z=np.log10(np.maximum(trace.z, MIN_LOSS)), text=np.char.mod("%.3g", trace.z))
        for column, band in enumerate(bands, start=1):
            drawing.update_xaxes(title_text=f"Direction 1<br>{text(_band_name(band, radius))}", col=column)
        drawing.update_xaxes(tickvals=[-1, 0, 1]).update_yaxes(tickvals=[-1, 0, 1])
        drawing.update_yaxes(title_text="Direction 2", col=1).update_layout(coloraxis=scale, margin_b=65)
        yield Chart(name, "", drawing)


def _band_name(band: str, radius: float) -> str:
    if band == "low":
        return f"Rings ≤ {radius:g}"
    if band == "high":
        return f"Rings > {radius:g}"
    return "Whole images"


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
        common = {"x": rings["radius"], "col": 1, **look}
        fitted = fit.scale * rings["radius"] ** -fit.alpha
        figure.add_scatter(y=rings["share"], mode="markers", showlegend=True, row=1, **common)
        figure.add_scatter(y=fitted, mode="lines", row=1, **common)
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
