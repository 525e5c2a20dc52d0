"""The analyses that are drawn as pictures: a chart per model, with every model on the same scales."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from raysearch.report.charts import SCALE, Chart, figure, text

Models = Mapping[str, pd.DataFrame]
"""Each model's rows of one analysis, by its name."""
MIN_LOSS = 1e-3
"""The dark end of the landscapes' logarithmic scale goes no lower."""
HEAT = {"error": "Error", "first_layer_relative_change": "First layer’s change"}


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
    table, scales = pd.concat(models.values()), {}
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
        yield Chart(name, "", drawing.update_yaxes(title_text="Cycles down", col=1).update_layout(**scales))


def _mosaic(rows: pd.DataFrame) -> np.ndarray:
    """RGB levels, H×W×3: the filters in up to four lines, strongest first, with zero as mid-grey."""
    strength = (rows["weight"].astype(float) ** 2).groupby(rows["filter"]).sum()
    height, width = int(rows["row"].max()) + 1, int(rows["column"].max()) + 1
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
    low, high = (losses.min(), losses.max()) if len(losses) else (1, 1)
    marks = np.geomspace(low, max(high, 1.1 * low), 4)
    scale = _colours("Loss", 0.5, 0.9, np.log10(marks).tolist(), [f"{mark:.3g}" for mark in marks])
    radius = table["radius"].max()
    for name, rows in models.items():
        grids = [rows[rows["band"] == band].pivot(index="y", columns="x", values="loss") for band in bands]
        drawing = _maps(grids, ["coloraxis"] * len(bands), "%{x}, %{y}: loss %{text}", 270)
        for trace in drawing.data:
            trace.update(z=np.log10(np.maximum(trace.z, MIN_LOSS)), text=np.char.mod("%.3g", trace.z))
        for column, band in enumerate(bands, start=1):
            part = "Whole images" if band == "whole" else f"Rings {'≤' if band == 'low' else '>'} {radius:g}"
            drawing.update_xaxes(title_text=f"Direction 1<br>{text(part)}", col=column)
        drawing.update_xaxes(tickvals=[-1, 0, 1]).update_yaxes(tickvals=[-1, 0, 1])
        drawing.update_yaxes(title_text="Direction 2", col=1).update_layout(coloraxis=scale, margin_b=65)
        yield Chart(name, "", drawing)
