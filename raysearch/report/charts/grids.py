"""Each family's settings against its robustness: W × σ, τ × γ, or whatever it varies."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from raysearch.report import wording
from raysearch.report.charts import INK, Chart, figure, spaced, text, wrapped
from raysearch.report.inputs import ReportData
from raysearch.selection.rule import TOLERANCE, pick
from raysearch.spec.axes import Axis
from raysearch.spec.configuration import show
from raysearch.units import percent

PLOT_AXES = ("xaxis", "yaxis")
ACROSS = 6
UP = 8
"""Larger grids show marks without figures, and label only some of their values."""
TICK_LENGTH = 7
"""An axis with a longer value numbers its values, and the caption spells them out."""
SHADES = ("#F3F8FC", "#4FA8DC")
"""Light enough for dark text in every cell."""
SIDE = 60
"""An axis with more values than this is drawn as a range."""


def grid_charts(run: ReportData) -> Iterator[Chart]:
    for family, table in run.families.items():
        axes = [axis for axis in run.axes(family) if table[axis.column].nunique(dropna=False) > 1]
        if not axes or table[run.metric.column].isna().all():
            continue
        if len(axes) > 2:  # The two with the most values.
            axes = sorted(axes, key=lambda axis: -table[axis.column].nunique())[:2]
        yield _grid_chart(run, family, axes)


def _grid_chart(run: ReportData, family: str, axes: list[Axis]) -> Chart:
    """Over one axis or two."""
    columns = [axis.column for axis in axes]
    table = _with_named_values(run.families[family], columns)
    ticks = [table[column].dropna().drop_duplicates().sort_values().tolist() for column in columns]
    scores = run.configurations[run.metric.column]
    caption = (
        f"Darker is better in {run.metric.title}, on one scale for all families, "
        f"from {run.metric.write(scores.min())} to {run.metric.write(scores.max())}. "
        "★ is the pick, and ✕ is below Z."
    )
    is_grid = all(axis.choices and len(axis.choices) <= SIDE for axis in axes)
    has_figures = is_grid and _is_roomy(ticks)
    if is_grid:
        drawing = _heat_map(run, table, columns, ticks)
        if has_figures:
            caption += f" The second figure is clean {run.noun}."
        if table.duplicated(columns).any():
            caption += " Each cell shows the rule's choice over the other settings."
    else:
        drawing = _scatter(run, table, columns, ticks)
        for name, axis in zip(PLOT_AXES, axes, strict=False):
            if axis.range and axis.range.log:
                drawing.layout[name].type = "log"
    drawing.update_layout(coloraxis=_colour_axis(run, scores, has_bar=not has_figures))

    titles = [wording.setting(column) for column in columns]
    if len(set(titles)) < len(titles):  # Two settings have one symbol.
        titles = columns
    for name, title, values in zip(PLOT_AXES, titles, ticks, strict=False):
        drawing.layout[name].title.text = wrapped(title)
        if drawing.layout[name].tickvals and _is_numbered(values):
            listed = "; ".join(f"#{number} {_show(value)}" for number, value in enumerate(values, start=1))
            caption += f" {title}: {listed}."
    return Chart(f"{family}: {' × '.join(titles)}", caption + run.metric.warning, drawing)


def _with_named_values(table: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """A model is named with its input size, and a text setting that is unset is `none`."""
    if "model" in columns and "input_size" in table and table["input_size"].notna().all():
        table = table.assign(model=table["model"] + table["input_size"].map(" at {:.0f} px".format))
    text_columns = [column for column in columns if pd.api.types.is_string_dtype(table[column].dtype)]
    return table.fillna(dict.fromkeys(text_columns, "none"))


def _colour_axis(run: ReportData, scores: pd.Series, *, has_bar: bool) -> dict[str, Any]:
    unit = "" if run.metric.is_difference else "%"
    return {
        "cmin": 100 * scores.min(),
        "cmax": 100 * scores.max(),
        "colorscale": SHADES,
        "colorbar": {"thickness": 10, "outlinewidth": 0, "nticks": 5, "ticksuffix": unit},
        "showscale": has_bar,
    }


def _is_roomy(ticks: list[list[Any]]) -> bool:
    return all(len(values) <= most for values, most in zip(ticks, (ACROSS, UP), strict=False))


def _show(value: Any) -> str:
    return show(value) or "none"


def _is_numbered(values: list[Any]) -> bool:
    return any(len(_show(value)) > TICK_LENGTH for value in values)


def _categories(values: list[Any], most: int) -> dict[str, Any]:
    """An axis that has these values at 0, 1, 2, …"""
    shown = [int(at) for at in spaced(range(len(values)), most)]
    labels = [f"#{at + 1}" if _is_numbered(values) else text(_show(values[at])) for at in shown]
    return {"tickvals": shown, "ticktext": labels, "showgrid": False}


def _mark(run: ReportData, row: Any) -> str:
    mark = "★" if row.outcome == "picked" else ""
    if row.clean_accuracy < run.minimum - TOLERANCE:
        mark += "✕"
    return mark


def _hover(run: ReportData, row: Any) -> str:
    scores = (
        f"clean {percent(row.clean_accuracy)}, robustness {run.metric.write(getattr(row, run.metric.column))}"
    )
    return f"{text(wording.name(row))}<br>{scores}<br>{row.outcome.replace('_', ' ')}"


def _cells(run: ReportData, table: pd.DataFrame, columns: list[str]) -> Iterator[tuple[Any, list[Any]]]:
    """The configuration that each cell shows, with its values on the axes."""
    table = table.dropna(subset=columns)
    shared = table[table.duplicated(columns, keep=False) & table["eligible"]]
    chosen = [pick(cell, run.minimum, run.spec.selection.metric) for _, cell in shared.groupby(columns)]
    table = pd.concat([table.loc[chosen], table]).drop_duplicates(columns)
    return zip(table.itertuples(), table[columns].to_numpy(object).tolist(), strict=True)


def _heat_map(run: ReportData, table: pd.DataFrame, columns: list[str], ticks: list[list[Any]]) -> go.Figure:
    has_two_axes = len(ticks) > 1
    across = ticks[0]
    up = ticks[1] if has_two_axes else [""]
    scores = [[math.nan] * len(across) for _ in up]
    labels = [[""] * len(across) for _ in up]
    hovers = [[""] * len(across) for _ in up]
    is_roomy = _is_roomy(ticks)
    notes = []
    outlines = []
    for row, values in _cells(run, table, columns):
        x = across.index(values[0])
        y = up.index(values[1]) if has_two_axes else 0
        score = getattr(row, run.metric.column)
        mark = _mark(run, row)
        scores[y][x] = 100 * score
        hovers[y][x] = _hover(run, row)
        if math.isnan(score):
            word = row.outcome if is_roomy and len(across) < ACROSS - 1 else "!"
            notes.append({"x": x, "y": y, "text": word, "showarrow": False, "font_size": 10})
        elif is_roomy:
            labels[y][x] = f"<b>{run.metric.write(score)}</b><br>{percent(row.clean_accuracy)} {mark}".strip()
        else:
            labels[y][x] = mark
        if row.outcome == "picked":
            outlines.append(
                {"x0": x - 0.48, "x1": x + 0.48, "y0": y - 0.48, "y1": y + 0.48, "line_color": INK}
            )
    cells = go.Heatmap(
        z=scores,
        text=labels,
        texttemplate="%{text}",
        hovertext=hovers,
        hoverinfo="text",
        coloraxis="coloraxis",
        textfont={"color": INK},
        xgap=2,
        ygap=2,
    )
    frame: dict[str, Any] = {"xaxis": _categories(across, ACROSS), "yaxis": _categories(up, UP)}
    frame["yaxis"]["showticklabels"] = has_two_axes
    return figure([cells], annotations=notes, shapes=outlines, height=340 if len(up) > 1 else 200, **frame)


def _scatter(run: ReportData, table: pd.DataFrame, columns: list[str], ticks: list[list[Any]]) -> go.Figure:
    table = table.dropna(subset=[run.metric.column, *columns])
    rows = list(table.itertuples())
    scores = 100 * table[run.metric.column]
    marks = [_mark(run, row)[:1] for row in rows]
    positions = [table[column].tolist() for column in columns]
    frame: dict[str, Any] = {}
    for index, (name, values) in enumerate(zip(PLOT_AXES, ticks, strict=False)):
        if any(isinstance(value, str | bool) for value in values):
            positions[index] = [values.index(value) for value in positions[index]]
            frame[name] = _categories(values, (ACROSS, UP)[index])
    points = go.Scatter(
        x=positions[0],
        y=positions[1] if len(positions) > 1 else scores,
        mode="markers",
        marker={
            "color": scores,
            "coloraxis": "coloraxis",
            "symbol": [{"★": "star", "✕": "x", "": "circle"}[mark] for mark in marks],
            "size": [18 if mark == "★" else 11 for mark in marks],
            "line": {"color": INK, "width": 0.5},
        },
        hovertext=[_hover(run, row) for row in rows],
        hoverinfo="text",
    )
    return figure([points], y=wrapped(wording.capital(run.metric.title)), **frame)
