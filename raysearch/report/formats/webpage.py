"""The report as one HTML file that needs no network."""

import base64
import html
import json
import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import jinja2
import plotly.graph_objects as go
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from raysearch.report.charts import INK
from raysearch.report.document import LONGEST_WORD, Report

HEIGHT = 340
AXIS = {"gridcolor": "#E5E7EB", "zeroline": False, "automargin": True, "title": {"standoff": 8}}
AXIS["fixedrange"] = True  # A double click or a tap would rescale it.
TEMPLATE = {
    "layout": {
        "font": {"family": "system-ui, -apple-system, 'Segoe UI', sans-serif", "size": 12, "color": INK},
        "margin": {"l": 10, "r": 16, "t": 20, "b": 10},
        "showlegend": False,
        "hoverlabel": {"namelength": 40},
        "dragmode": False,  # Dragging across a chart must scroll the page on a phone.
        "xaxis": AXIS,
        "yaxis": AXIS,
    }
}
CIRCLE = "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0"
OUTLINES = {
    "circle": CIRCLE,
    "circle-open": "M-6 0a6 6 0 1 0 12 0a6 6 0 1 0-12 0",
    "square": "M-4-4h8v8h-8z",
    "diamond": "M0-5l5 5l-5 5l-5-5z",
    "triangle-up": "M0-5l5 8h-10z",
    "triangle-down": "M0 5l5-8h-10z",
    "cross": "M-1.5-5h3v3.5h3.5v3h-3.5v3.5h-3v-3.5h-3.5v-3h3.5z",
    "x": "M0-2l3-3l2 2l-3 3l3 3l-2 2l-3-3l-3 3l-2-2l3-3l-3-3l2-2z",
    "pentagon": "M0-5l4.8 3.5l-1.9 5.5h-5.8l-1.9-5.5z",
    "star": "M0-6l1.4 4.1h4.3l-3.5 2.6l1.3 4.2l-3.5-2.6l-3.5 2.6l1.3-4.2l-3.5-2.6h4.3z",
}
"""Plotly's marker symbols as SVG paths about the origin."""
DASHES = {"dot": "2 2", "dash": "6 4", "dashdot": "6 2 2 2", "longdash": "10 4"}

NAME_PART = re.compile(rf"[^_]{{1,{LONGEST_WORD}}}_{{0,3}}|_{{1,3}}")


def to_html(document: Report) -> str:
    return _template().render(document=document, plotly=get_plotlyjs())


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("raysearch.report.formats", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "kind": lambda block: type(block).__name__,
        "base64": lambda data: base64.b64encode(data).decode(),
        "anchor": lambda title: title.lower().replace(" ", "-"),
        "figure": _figure,
        "legend": legend,
        "wrappable": wrappable,
        "whole_words": whole_words,
    }
    return environment.get_template("report.html")


def wrappable(text: str) -> Markup:
    """With places to wrap a name that is too long for a column: at its underscores, or else anywhere."""
    words = []
    for word in text.split(" "):
        parts = NAME_PART.findall(word) if len(word) > LONGEST_WORD else [word]
        words.append(Markup("<wbr>").join(parts))
    return Markup(" ").join(words)


def whole_words(command: str) -> Markup:
    """A browser would wrap a flag or a path after any hyphen."""
    words = [Markup("<span>{}</span>").format(word) if "-" in word else word for word in command.split(" ")]
    return Markup(" ").join(words)


def _figure(figure: go.Figure) -> Any:
    plain = json.loads(figure.to_json())
    plain["layout"] = {"height": HEIGHT, **plain["layout"], "template": TEMPLATE}
    return plain


@dataclass(frozen=True)
class LegendEntry:
    name: str
    colour: str
    outline: str
    """Empty for a line without markers."""
    is_filled: bool
    dashes: str
    """Empty for markers without a line."""
    traces: list[int]
    """The positions of the traces that a click on it hides."""


def legend(figure: go.Figure) -> list[LegendEntry]:
    """A chart's legend as data for the page, where long names can wrap and no entry is cut off."""
    entries = []
    for position, trace in enumerate(figure.data):
        if trace.type == "scatter" and trace.showlegend:
            entries.append(_scatter_entry(trace, figure))
        elif trace.type == "bar" and trace.showlegend:
            entries.append(_bar_entry(trace, position))
    return entries


def _scatter_entry(trace: go.Scatter, figure: go.Figure) -> LegendEntry:
    return LegendEntry(
        name=html.unescape(trace.name),
        colour=trace.marker.color or trace.line.color,
        outline=OUTLINES.get(trace.marker.symbol, CIRCLE) if "markers" in trace.mode else "",
        is_filled=trace.marker.symbol != "circle-open",
        dashes=DASHES.get(trace.line.dash, "none") if "lines" in trace.mode else "",
        traces=[at for at, other in enumerate(figure.data) if other is trace or _is_grouped(trace, other)],
    )


def _bar_entry(trace: go.Bar, position: int) -> LegendEntry:
    return LegendEntry(
        name=html.unescape(trace.name),
        colour=trace.marker.color,
        outline=OUTLINES["square"],
        is_filled=True,
        dashes="",
        traces=[position],
    )


def _is_grouped(trace: go.Scatter, other: go.Scatter) -> bool:
    return bool(trace.legendgroup and trace.legendgroup == other.legendgroup)
