"""Robustness against latency."""

import plotly.graph_objects as go

from raysearch.report import wording
from raysearch.report.charts import INK, POINTS, Chart, figure, text, wrapped
from raysearch.report.inputs import ReportData
from raysearch.report.networks import robustness_metric, timed_configurations
from raysearch.selection.rule import TOLERANCE


def latency_chart(run: ReportData, runtime: str) -> Chart:
    """A mark for each configuration that this runtime timed."""
    metric = robustness_metric(run)
    timed = timed_configurations(run)
    timed = timed[timed["latency_runtime"] == runtime]
    dots = []
    for family in run.families:
        table = timed[timed["family"] == family].nlargest(POINTS, metric.column)
        if table.empty:
            continue
        style = run.styles[family]
        is_below_z = table["clean_accuracy"] < run.minimum - TOLERANCE
        opacity = is_below_z.map({False: 0.9, True: 0.3})
        dots.append(
            go.Scatter(
                x=table["latency_ms"],
                y=100 * table[metric.column],
                mode="markers",
                name=text(family),
                showlegend=True,
                marker={"color": style.colour, "symbol": style.symbol, "size": 10, "opacity": opacity},
                text=[text(wording.name(row)) for row in table.itertuples()],
                hovertemplate="%{text}<br>%{x:.3g} ms, robustness %{y:.2f}<extra></extra>",
            )
        )
    robustness = wrapped(wording.capital(run.spec.task_spec.named(metric.title)))
    drawing = figure(dots, f"Latency in {runtime} (ms)", robustness, xaxis_rangemode="tozero")
    caption = (
        f"Each mark is a configuration on the {run.spec.selection.split} images. Faint marks are below Z."
    )
    if budget := run.spec.selection.max_latency:
        drawing.add_vline(budget, line={"color": INK, "width": 1.5, "dash": "dash"})
        caption += f" The line is the budget of {budget:g} ms."
    return Chart("Robustness against latency", caption + run.metric.warning, drawing)
