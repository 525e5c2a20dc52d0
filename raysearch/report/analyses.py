"""The report's "Why" part: one chart per frequency analysis, with every model on the same scales."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from raysearch.report.chart import GREY, PALETTE, SCALE, Chart, Style, family_styles, styles, text

Tables = Mapping[str, pd.DataFrame]
TOP, GAP, BOTTOM = 100, 60, 50
"""Pixels above the first row of panels (for a legend or colour bar), between rows, and below the last."""
MIN_LOSS = 1e-3
"""The dark end of the landscapes' logarithmic scale goes no lower."""


def analysis_charts(tables: Tables) -> list[Chart]:
    return [draw(tables) for name, draw in CHARTS.items() if name in tables and len(tables[name])]


def _models(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Each model's rows under its escaped name, the baseline first."""
    trials = table.groupby("family")["trial_id"].nunique()
    groups = sorted(
        table.groupby(["family", "trial_id"], sort=False), key=lambda item: item[0][0] != "baseline"
    )
    return {text(family if trials[family] == 1 else f"{family} {id}"): rows for (family, id), rows in groups}


def _style(tables: Tables, rows: pd.DataFrame) -> Style:
    family = rows["family"].iloc[0]
    return (styles([family]) | family_styles(tables))[family]


def _panels(titles: Sequence[str], columns: int, height: int, **options: Any) -> go.Figure:
    """A grid of titled panels, each `height` pixels high."""
    rows = math.ceil(len(titles) / columns)
    inner = rows * (height + GAP) - GAP
    figure = make_subplots(rows, columns, subplot_titles=titles, vertical_spacing=GAP / inner, **options)
    figure.update_annotations(font_size=12)
    legend = {"y": 1 + 25 / inner, "yanchor": "bottom"}
    margin = {"t": TOP, "b": BOTTOM}
    return figure.update_layout(template="none", height=TOP + inner + BOTTOM, margin=margin, legend=legend)


def _colours(figure: go.Figure, title: str, x: float, length: float, **bar: Any) -> dict[str, Any]:
    """A colour axis, with its bar above the panels."""
    place = {"orientation": "h", "x": x, "len": length, "y": figure.layout.legend.y, "yanchor": "bottom"}
    heading = {"text": title, "side": "top", "font": {"size": 12}}
    return {"colorscale": SCALE, "colorbar": {**place, "thickness": 10, "title": heading, "nticks": 4, **bar}}


def _maps(
    models: Mapping[str, Sequence[pd.DataFrame]], height: int, axes: Sequence[str], hover: str
) -> go.Figure:
    """A row of square maps per model, with its name above. Column i is coloured by `axes[i]`."""
    figure = _panels([""] * len(models) * len(axes), len(axes), height, horizontal_spacing=0.1)
    for row, (name, grids) in enumerate(models.items(), start=1):
        for column, (grid, axis) in enumerate(zip(grids, axes, strict=True), start=1):
            if grid.notna().any(axis=None):
                cells = {"x": grid.columns.tolist(), "y": grid.index.tolist(), "z": grid.to_numpy(float)}
                figure.add_heatmap(
                    **cells, coloraxis=axis, name=name, hovertemplate=hover, row=row, col=column
                )
                anchor = figure.data[-1].xaxis
                figure.update_yaxes(scaleanchor=anchor, constraintoward="top", row=row, col=column)
        top = figure.get_subplot(row, 1).yaxis.domain[1]
        place = {"xref": "paper", "yref": "paper", "x": 0.5, "y": top, "yanchor": "bottom"}
        figure.add_annotation(text=name, showarrow=False, **place)
    plain = {"constrain": "domain", "showgrid": False, "nticks": 5}
    return figure.update_xaxes(plain).update_yaxes(plain)


def _heat_map(tables: Tables) -> Chart:
    measures = ("error", "first_layer_relative_change")
    models = {
        name: [rows.pivot(index="frequency_y", columns="frequency_x", values=value) for value in measures]
        for name, rows in _models(tables["heat_map"]).items()
    }
    figure = _maps(models, 150, ("coloraxis", "coloraxis2"), "frequency %{x}, %{y}: %{z:.1%}")
    figure.update_yaxes(autorange="reversed").update_layout(
        coloraxis=_colours(figure, "Error", 0.225, 0.48, tickformat=".0%"),
        coloraxis2=_colours(figure, "First layer’s change", 0.775, 0.48, tickformat=".0%"),
    )
    return Chart(
        "Fourier heat maps",
        "Each cell adds one grating to the images, coarse in the middle and fine at the edges; "
        "the brighter it is, the more that grating upsets the model (left) or its first layer (right).",
        figure,
    )


def _band_accuracy(tables: Tables) -> Chart:
    figure = _panels(["Low-pass: keep up to the radius", "High-pass: keep beyond the radius"], 1, 160)
    for name, rows in _models(tables["band_accuracy"]).items():
        for row, band in enumerate(("low", "high"), start=1):
            curve = rows[rows["band"] == band].sort_values("radius")
            legend = {"name": name, "legendgroup": name, "showlegend": row == 1}
            look = {"mode": "lines+markers", **_style(tables, rows).trace()}
            figure.add_scatter(x=curve["radius"], y=curve["accuracy"], **legend, **look, row=row, col=1)
    figure.update_yaxes(title_text="Accuracy", tickformat=".0%", range=[0, 1.03])
    figure.update_xaxes(title_text="Radius (cycles per image)", row=2)
    return Chart(
        "Accuracy on low and high frequencies",
        "A model whose low-pass curve rises early needs little fine detail, "
        "and one whose high-pass curve falls late can still use it.",
        figure,
    )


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


def _filters(tables: Tables) -> Chart:
    models = _models(tables["filters"])
    figure = _panels(list(models), 1, 100)
    for row, rows in enumerate(models.values(), start=1):
        figure.add_image(z=_mosaic(rows), hoverinfo="skip", row=row, col=1)
    figure.update_xaxes(visible=False).update_yaxes(visible=False, constraintoward="top")
    figure.update_layout(height=figure.layout.height - (TOP - 30) - BOTTOM, margin={"t": 30, "b": 0})
    return Chart(
        "First-layer filters",
        "The strongest filters come first and grey is a weight of zero; "
        "smooth ones pass low frequencies, and chequered ones high frequencies.",
        figure,
    )


def _spectrum(tables: Tables) -> Chart:
    figure = _panels(["Share of the power", "Entropy, −π ln π"], 1, 160)
    for fit in tables["spectrum_fit"].sort_values("images", ascending=False).itertuples():
        rings = tables["spectrum"][tables["spectrum"]["images"] == fit.images].sort_values("ring")
        original = fit.images == "original"
        style = Style(GREY, "square", "solid") if original else Style(PALETTE[0], "circle", "solid")
        name = "Original" if original else f"BaSS, τ {fit.tau:.3g}"
        name += f": α {fit.alpha:.2f}, Pareto radius {fit.pareto_radius}"
        common = {"x": rings["radius"], "name": name, "legendgroup": name, "col": 1, **style.trace()}
        figure.add_scatter(y=rings["share"], mode="markers", row=1, **common)
        figure.add_scatter(
            y=fit.scale * rings["radius"] ** -fit.alpha, mode="lines", showlegend=False, row=1, **common
        )
        figure.add_scatter(y=rings["entropy"], mode="lines+markers", showlegend=False, row=2, **common)
    figure.update_xaxes(type="log", dtick="D2", minorloglabels="complete")
    figure.update_xaxes(title_text="Radius (cycles per image)", row=2)
    figure.update_yaxes(type="log", dtick=1, exponentformat="power", row=1)
    return Chart(
        "The data’s spectrum",
        "The steeper the line (α), the more of the power lies in the few lowest rings, "
        "and the rings up to the Pareto radius hold 80% of it.",
        figure,
    )


def _gradient_spectrum(tables: Tables) -> Chart:
    ranks = sorted(tables["gradient_spectrum"]["rank"].unique())
    titles = [{0: "Strongest", 1: "Weakest"}.get(rank, f"{rank:.0%} down the ranks") for rank in ranks]
    figure = _panels(titles, 2, 100, shared_xaxes="all", horizontal_spacing=0.12)
    for name, rows in _models(tables["gradient_spectrum"]).items():
        label = f"{name} (per patch)" if rows["patch"].notna().any() else name
        for index, rank in enumerate(ranks):
            curve = rows[rows["rank"] == rank].sort_values("radius")
            legend = {"name": label, "legendgroup": label, "showlegend": index == 0}
            look = {"mode": "lines+markers", **_style(tables, rows).trace(), "marker_maxdisplayed": 4}
            place = {"row": index // 2 + 1, "col": index % 2 + 1}
            figure.add_scatter(x=curve["radius"], y=curve["density"], **legend, **look, **place)
    figure.update_xaxes(showticklabels=True).update_xaxes(title_text="Radius", row=math.ceil(len(ranks) / 2))
    figure.update_yaxes(rangemode="tozero").update_yaxes(title_text="Density", col=1)
    return Chart(
        "Gradient spectrum",
        "Each curve shows at which radius the images’ input gradients have their coefficient of that rank; "
        "a peak on the left under “Strongest” means that the model is most sensitive to low frequencies.",
        figure,
    )


def _landscape(tables: Tables) -> Chart:
    table = tables["landscape"]
    bands = [band for band in ("whole", "low", "high") if (table["band"] == band).any()]
    models = {
        name: [rows[rows["band"] == band].pivot(index="y", columns="x", values="loss") for band in bands]
        for name, rows in _models(table).items()
    }
    figure = _maps(models, 100, ["coloraxis"] * len(bands), "%{x}, %{y}: loss %{text}")
    for trace in figure.data:
        trace.update(z=np.log10(np.maximum(trace.z, MIN_LOSS)), text=np.char.mod("%.3g", trace.z))
    losses = table["loss"].astype(float).dropna().clip(MIN_LOSS)
    marks = np.geomspace(losses.min(), losses.max(), 4) if len(losses) else np.ones(1)
    ticks = {"tickvals": np.log10(marks), "ticktext": np.char.mod("%.3g", marks)}
    figure.update_layout(coloraxis=_colours(figure, "Loss", 0.5, 0.9, **ticks)).update_yaxes(visible=False)
    radius = table["radius"].max()
    for column, band in enumerate(bands, start=1):
        title = "Whole images" if band == "whole" else f"Rings {'≤' if band == 'low' else '>'} {radius:g}"
        figure.update_xaxes(tickvals=[0], ticktext=[text(title)], ticks="", col=column)
    return Chart(
        "Loss landscapes",
        "The trained weights are in the middle of each map; the wider the dark basin about them, "
        "the less the loss on that part of the images depends on the exact weights.",
        figure,
    )


CHARTS: dict[str, Callable[[Tables], Chart]] = {
    "heat_map": _heat_map,
    "band_accuracy": _band_accuracy,
    "filters": _filters,
    "spectrum": _spectrum,
    "gradient_spectrum": _gradient_spectrum,
    "landscape": _landscape,
}
