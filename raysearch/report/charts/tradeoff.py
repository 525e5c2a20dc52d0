"""Clean accuracy against robustness, and how the pick changes with Z."""

import math
from typing import Any

import pandas as pd
import plotly.graph_objects as go

from raysearch.report import wording
from raysearch.report.charts import GREY, INK, POINTS, Chart, figure, text, wrapped
from raysearch.report.document import Slider
from raysearch.report.inputs import ReportData
from raysearch.selection.rule import TOLERANCE, pick
from raysearch.units import percent

REACH = 0.25
"""How far below the best clean accuracy the chart and the slider go, unless a pick or Z is lower still."""


def front(candidates: pd.DataFrame, metric: str) -> list[int]:
    """The index labels of the rule's picks as Z rises from 0. They are the Pareto front."""
    picks: list[int] = []
    while len(candidates):
        picks.append(pick(candidates, 0.0, metric))
        clean = candidates["clean_accuracy"]
        candidates = candidates[clean > clean[picks[-1]] + TOLERANCE]
    return picks


def _steps(run: ReportData, candidates: pd.DataFrame) -> list[dict[str, Any]]:
    """The picks as Z rises, each until Z passes its `upTo`. The last is the pick when none reaches Z."""
    metric = run.spec.selection.metric
    most_accurate = pick(candidates, math.inf, metric)
    rows = candidates.loc[[*front(candidates, metric), most_accurate]]
    return [
        {
            "upTo": row.clean_accuracy + TOLERANCE,
            "family": row.family,
            "id": row.config_id,
            "label": wording.label(row),
            "clean": percent(row.clean_accuracy, 2),
            "score": run.metric.write(getattr(row, run.metric.column)),
            "x": 100 * row.clean_accuracy,
            "y": 100 * getattr(row, run.metric.column),
        }
        for row in rows.itertuples()
    ]


def slider(run: ReportData) -> Slider | None:
    eligible = run.configurations[run.configurations["eligible"]]
    if eligible.empty:
        return None
    clean = eligible["clean_accuracy"]
    minimum = clean.max() if math.isnan(run.minimum) else run.minimum
    low, high = _view(run, clean, minimum)
    overall = _steps(run, eligible)
    families = [
        _steps(run, table[table["eligible"]]) for table in run.families.values() if table["eligible"].any()
    ]
    chart = _scatter(run, overall[:-1], minimum, (low, high))
    is_useless = run.winner is not None and run.fault_of(run.winner) is not None
    return Slider(minimum, low, high, families, overall, chart, highlights=not is_useless)


def _view(run: ReportData, clean: pd.Series, minimum: float) -> tuple[float, float]:
    """The lowest and the highest clean accuracy to show, in whole tenths of a percent."""
    low = max(clean.min(), clean.max() - REACH)
    low = min(low, minimum, *(row.clean_accuracy for row in run.picks))
    high = max(clean.max(), minimum)
    margin = max((high - low) / 15, 0.003)
    low = math.floor((low - margin) * 1000) / 1000
    high = math.ceil((high + margin) * 1000) / 1000
    return max(low, 0), min(high, 1)


def _scatter(
    run: ReportData, steps: list[dict[str, Any]], minimum: float, view: tuple[float, float]
) -> Chart:
    """The page moves the first trace, both shapes and the annotation when Z changes."""
    shown = [step for step in steps if step["x"] >= 100 * view[0]]
    ring = {"symbol": "circle-open", "size": 18, "color": INK, "line": {"width": 1.5}}
    pareto = {"color": GREY, "width": 1, "shape": "vh"}
    traces = [
        go.Scatter(x=[], y=[], mode="markers", name="Picks", showlegend=True, marker=ring, hoverinfo="skip"),
        go.Scatter(
            x=[step["x"] for step in shown],
            y=[step["y"] for step in shown],
            mode="lines",
            name="Pareto front",
            showlegend=True,
            line=pareto,
            hoverinfo="skip",
        ),
    ]
    hidden = run.configurations[run.metric.column].notna().sum()
    for family, table in run.families.items():
        table = table[table["clean_accuracy"].between(*view) & table[run.metric.column].notna()]
        table = table.nlargest(POINTS, "clean_accuracy")
        style = run.styles[family]
        hidden -= len(table)
        marker = {"color": style.colour, "symbol": style.symbol, "size": 9 if len(table) < 100 else 5}
        traces.append(
            go.Scatter(
                x=100 * table["clean_accuracy"],
                y=100 * table[run.metric.column],
                mode="markers",
                name=text(family),
                showlegend=True,
                marker=marker | {"opacity": table["eligible"].map({True: 0.9, False: 0.3})},
                text=[text(wording.name(row)) for row in table.itertuples()],
                hovertemplate="%{text}<br>clean %{x:.2f}%, robustness %{y:.2f}<extra></extra>",
            )
        )
    z = 100 * minimum
    unit = "points" if run.metric.is_difference else "%"
    band = {"yref": "paper", "y0": 0, "y1": 1, "x1": z}
    drawing = figure(
        traces,
        f"Clean {run.noun} (%)",
        wrapped(f"{wording.capital(run.metric.title)} ({unit})", 48),
        height=420,
        xaxis_range=[100 * end for end in view],
        yaxis_rangemode="normal" if run.metric.is_difference else "nonnegative",
        shapes=[
            {"type": "rect", "x0": 0, "fillcolor": "rgba(107,114,128,0.1)", "line_width": 0, **band},
            {"type": "line", "x0": z, "line": {"color": INK, "width": 1.5, "dash": "dash"}, **band},
        ],
        annotations=[{"x": z, "y": 1, "yref": "paper", "yanchor": "bottom", "text": "Z", "showarrow": False}],
    )
    caption = (
        f"Each mark is a configuration on the {run.spec.selection.split} images. The shaded side is below Z. "
        "The Pareto front joins those that no other beats on both axes."
    )
    if not run.configurations["eligible"][run.configurations["seeds"] > 0].all():
        caption += " Faint marks are not eligible."
    if hidden:
        caption += f" Not shown: {wording.count(hidden, 'less accurate configuration')}."
    return Chart(f"Clean {run.noun} against {run.metric.title}", caption + run.metric.warning, drawing)
