"""The report as one HTML file that needs no network."""

import base64
import json
from typing import Any

import jinja2
import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from raysearch.report.chart import INK
from raysearch.report.document import Report
from raysearch.report.legend import legend

HEIGHT = 340
AXIS = {"gridcolor": "#E5E7EB", "zeroline": False, "automargin": True, "title": {"standoff": 8}}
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


def to_html(document: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("raysearch.report", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "kind": lambda block: type(block).__name__,
        "base64": lambda data: base64.b64encode(data).decode(),
        "figure": _figure,
        "legend": legend,
    }
    return environment.get_template("report.html").render(document=document, plotly=get_plotlyjs())


def _figure(figure: go.Figure) -> Any:
    plain = json.loads(figure.to_json())
    plain["layout"] = {"height": HEIGHT, **plain["layout"], "template": TEMPLATE}
    return plain
