"""The bars beside the verdict."""

from collections.abc import Sequence

import plotly.graph_objects as go

from raysearch.report import wording
from raysearch.report.charts import PALETTE, Chart, figure, shortened, text
from raysearch.report.compared_model import ComparedModel
from raysearch.report.inputs import ReportData
from raysearch.report.measures import Measure

ROWS = 5
COLOURS = (PALETTE[0], "#C5CBD3")
"""Of the robust and the clean figure."""


def verdict_chart(run: ReportData, robust: Measure, clean: Measure, first: list[ComparedModel]) -> Chart:
    """The `first` models, the anchor, and the most robust others. A lone model has its worst corruptions."""

    def order(position: int) -> tuple[bool, bool, float]:
        model = run.models[position]
        return model not in first, model.family != run.anchor, -robust.shipped[position].value

    known = [position for position in range(len(run.models)) if robust.known(position)]
    positions = sorted(known, key=order)[:ROWS]
    models = [run.models[position] for position in positions]
    errors = first[0].rows(run.tables["corruption_errors"]).groupby("corruption")["error"].mean()
    if len(models) == 1 and len(errors):
        worst = errors.nlargest(ROWS)
        names = [shortened(corruption) for corruption in worst.index]
        series = {
            wording.capital(f"{run.noun} under its worst corruptions"): list(1 - worst),
            clean.title: [clean.shipped[positions[0]].value] * len(worst),
        }
    else:
        names = [_name(run, model) for model in models]
        series = {
            robust.title: [robust.shipped[position].value for position in positions],
            clean.title: [clean.shipped[position].value for position in positions],
        }
    caption = "The bars are means over seeds." if any(len(model.evaluated) > 1 for model in models) else ""
    return Chart("", caption, _bars(names, series))


def _name(run: ReportData, model: ComparedModel) -> str:
    if run.reaches_z(model.family):
        return shortened(model.family)
    return f"{shortened(model.family)}<br>(below Z)"


def _bars(names: Sequence[str], series: dict[str, list[float]]) -> go.Figure:
    """A row for each name. `series` has a fraction for each row, by the title of its bars."""
    rows = list(range(len(names)))
    bars = [
        go.Bar(
            x=[100 * value for value in values],
            y=rows,
            orientation="h",
            name=text(title),
            showlegend=True,
            marker_color=colour,
            texttemplate="%{x:.1f}",
            textposition="outside",
            cliponaxis=False,
            hoverinfo="skip",
        )
        for (title, values), colour in zip(series.items(), COLOURS, strict=False)
    ]
    return figure(
        bars,
        height=max(100 + 44 * len(names), 220),
        xaxis={"range": [0, 108], "ticksuffix": "%", "dtick": 25},
        yaxis={
            "autorange": "reversed",
            "tickvals": rows,
            "ticktext": names,
            "showgrid": False,
            "ticklabelstandoff": 8,
        },
        bargap=0.25,
    )
