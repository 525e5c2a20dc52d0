"""One model's accuracy against its confidence, and against the share of images that it answers."""

import pandas as pd
import plotly.graph_objects as go

from raysearch.evaluation.answers import ECE_BINS
from raysearch.report.charts import GREY, PALETTE, Chart, Style, figure

STYLES = {"clean": Style(PALETTE[0], "circle", "solid"), "corruption": Style(PALETTE[1], "diamond", "solid")}
NAMES = {"clean": "Clean", "corruption": "Corrupted"}


def calibration_charts(family: str, calibration: pd.DataFrame) -> list[Chart]:
    """From one trial's rows of `calibration`."""
    ideal = go.Scatter(
        x=[0, 100], y=[0, 100], mode="lines", line={"color": GREY, "width": 1}, hoverinfo="skip"
    )
    reliability = [ideal]
    coverage = []
    for measure, bins in calibration.groupby("measure"):
        look = {"name": NAMES[measure], "showlegend": True, **STYLES[measure].trace()}
        sums = bins[["total", "correct"]].assign(confidence=bins["confidence"] * bins["total"])

        ece_bins = sums.groupby((bins["above"] * ECE_BINS + 1e-9) // 1).sum()
        confidence = 100 * ece_bins["confidence"] / ece_bins["total"]
        accuracy = 100 * ece_bins["correct"] / ece_bins["total"]
        reliability.append(go.Scatter(x=confidence, y=accuracy, mode="lines+markers", **look))

        surest = sums[::-1].cumsum()
        answered = 100 * surest["total"] / bins["total"].sum()
        accuracy = 100 * surest["correct"] / surest["total"]
        coverage.append(go.Scatter(x=answered, y=accuracy, mode="lines", **look))
    hover = {"xaxis_hoverformat": ".1f", "yaxis_hoverformat": ".1f"}
    return [
        Chart(
            f"{family}: accuracy against confidence",
            "Below the grey line, the model is surer than it should be.",
            figure(reliability, "Confidence (%)", "Accuracy (%)", **hover),
        ),
        Chart(
            f"{family}: accuracy against the share answered",
            "The model answers only the images that it is surest of.",
            figure(coverage, "Images answered (%)", "Accuracy (%)", **hover),
        ),
    ]
