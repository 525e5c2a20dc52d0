"""Each family's settings against its robustness: W × σ, τ × γ, or whatever it varies."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from raysearch.report import wording
from raysearch.report.charts import INK, Chart, figure, spaced, text, wrapped
from raysearch.report.inputs import ReportData
from raysearch.selection.rule import pick, reaches
from raysearch.spec.configuration import show
from raysearch.units import percent

ACROSS, UP = 6, 8
"""Larger grids show marks without figures, and label only some of their values."""
TICK_LENGTH = 7
"""An axis with a longer value numbers its values, and the caption spells them out."""
SHADES = ("#F3F8FC", "#4FA8DC")
"""Light enough for dark text in every cell."""
SIDE = 60
"""An axis with more values than this is drawn as a range."""


def grid_charts(run: ReportData) -> Iterator[Chart]:
    scores = run.configurations[run.ranked_by]
    scale = {"cmin": 100 * scores.min(), "cmax": 100 * scores.max(), "colorscale": SHADES}
    shared = f"on one scale for all families, from {run.score(scores.min())} to {run.score(scores.max())}"
    for family, table in run.families.items():
        axes = [axis for axis in run.axes(family) if table[axis.column].nunique(dropna=False) > 1]
        if not axes or table[run.ranked_by].isna().all():
            continue
        axes = sorted(axes, key=lambda axis: -table[axis.column].nunique())[:2] if len(axes) > 2 else axes
        columns = [axis.column for axis in axes]
        if "model" in columns and "input_size" in table and table["input_size"].notna().all():
            table = table.assign(model=table["model"] + table["input_size"].map(" at {:.0f} px".format))
        table = table.fillna(
            {name: "none" for name in columns if pd.api.types.is_string_dtype(table[name].dtype)}
        )
        names = [wording.setting(column) for column in columns]
        names = columns if len(set(names)) < len(names) else names
        caption = f"Darker is better in {run.metric}, {shared}. ★ is the pick, and ✕ is below Z."
        ticks = [table[column].dropna().drop_duplicates().sort_values().tolist() for column in columns]
        if all(axis.choices and len(axis.choices) <= SIDE for axis in axes):
            drawing = _heat_map(run, table, columns, ticks)
            if _is_roomy(ticks):
                caption += f" The second figure is clean {run.noun}."
            if table.duplicated(columns).any():
                caption += " Each cell shows the rule's choice over the other settings."
        else:
            drawing = _scatter(run, table, columns, ticks)
            for name, axis in zip(("xaxis", "yaxis"), axes, strict=False):
                drawing.layout[name].type = "log" if axis.range and axis.range.log else None
        bar = {
            "thickness": 10,
            "outlinewidth": 0,
            "nticks": 5,
            "ticksuffix": "" if run.is_difference else "%",
        }
        has_bar = drawing.data[0].type == "scatter" or not _is_roomy(ticks)
        drawing.update_layout(coloraxis=scale | {"colorbar": bar, "showscale": has_bar})
        for name, title, values in zip(("xaxis", "yaxis"), names, ticks, strict=False):
            drawing.layout[name].title.text = wrapped(title)
            if drawing.layout[name].tickvals and _is_numbered(values):
                listed = "; ".join(f"#{at} {_show(value)}" for at, value in enumerate(values, start=1))
                caption += f" {title}: {listed}."
        yield Chart(f"{family}: {' × '.join(names)}", caption + run.metric_warning, drawing)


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
    below = row.clean_accuracy < run.minimum and not reaches(row.clean_accuracy, run.minimum)
    return ("★" if row.outcome == "picked" else "") + ("✕" if below else "")


def _hover(run: ReportData, row: Any) -> str:
    scores = f"clean {percent(row.clean_accuracy)}, robustness {run.score(getattr(row, run.ranked_by))}"
    return f"{text(wording.name(row))}<br>{scores}<br>{row.outcome.replace('_', ' ')}"


def _cells(run: ReportData, table: pd.DataFrame, columns: list[str]) -> Iterator[tuple[Any, list[Any]]]:
    """The configuration that each cell shows, with its values on the axes."""
    table = table.dropna(subset=columns)
    shared = table[table.duplicated(columns, keep=False) & table["eligible"]]
    chosen = [pick(cell, run.minimum, run.spec.selection.metric) for _, cell in shared.groupby(columns)]
    table = pd.concat([table.loc[chosen], table]).drop_duplicates(columns)
    return zip(table.itertuples(), table[columns].to_numpy(object).tolist(), strict=True)


def _heat_map(run: ReportData, table: pd.DataFrame, columns: list[str], ticks: list[list[Any]]) -> go.Figure:
    across, up = ticks[0], ticks[1] if len(ticks) > 1 else [""]
    scores, labels, hovers = ([[empty] * len(across) for _ in up] for empty in (math.nan, "", ""))
    roomy, notes, outlines = _is_roomy(ticks), [], []
    for row, values in _cells(run, table, columns):
        x, y = across.index(values[0]), up.index(values[1]) if len(values) > 1 else 0
        score, mark = getattr(row, run.ranked_by), _mark(run, row)
        scores[y][x], hovers[y][x] = 100 * score, _hover(run, row)
        if math.isnan(score):
            word = row.outcome if roomy and len(across) < ACROSS - 1 else "!"
            notes.append({"x": x, "y": y, "text": word, "showarrow": False, "font_size": 10})
        else:
            figures = f"<b>{run.score(score)}</b><br>{percent(row.clean_accuracy)} {mark}"
            labels[y][x] = figures.strip() if roomy else mark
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
    frame["yaxis"]["showticklabels"] = len(ticks) > 1
    return figure([cells], annotations=notes, shapes=outlines, height=340 if len(up) > 1 else 200, **frame)


def _scatter(run: ReportData, table: pd.DataFrame, columns: list[str], ticks: list[list[Any]]) -> go.Figure:
    table = table.dropna(subset=[run.ranked_by, *columns])
    rows, scores = list(table.itertuples()), 100 * table[run.ranked_by]
    marks = [_mark(run, row)[:1] for row in rows]
    positions, frame = [table[column].tolist() for column in columns], dict[str, Any]()
    for index, (name, values) in enumerate(zip(("xaxis", "yaxis"), ticks, strict=False)):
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
    return figure([points], y=wrapped(wording.capital(run.metric)), **frame)
