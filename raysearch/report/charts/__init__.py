"""What every chart of the report shares: its frame, colours and labels."""

import html
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import plotly.graph_objects as go

PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
"""Okabe and Ito, Color Universal Design, without the yellow that is faint on white."""
GREY = "#6B7280"
"""The baseline."""
INK = "#1F2937"
"""Text and outlines."""
SYMBOLS = ("circle", "diamond", "triangle-up", "cross", "triangle-down", "x", "pentagon", "star")
DASHES = ("solid", "dash", "dashdot", "longdash")
SCALE = "Cividis"
"""For heat maps: ordered by lightness, for every kind of colour vision and in grey print."""
POINTS = 2000
"""The most configurations drawn per family."""
NAME_LENGTH = 24
"""A name is cut to this many letters on an axis."""


@dataclass(frozen=True)
class Chart:
    """`title` and `caption` are plain text. Users' text inside `figure` must pass through `text`.

    The page draws the legend itself, where long names can wrap, from the traces that set `showlegend`.
    """

    title: str
    caption: str
    figure: go.Figure
    """The page sets its width. It is 340 px high, unless its layout has a `height`."""
    wide: bool = False
    """Take a whole row of the page instead of half."""


@dataclass(frozen=True)
class Style:
    """How one family looks in every chart. Shape repeats what colour says."""

    colour: str
    symbol: str
    dash: str

    def trace(self) -> dict[str, Any]:
        """The `line` and `marker` arguments of a scatter trace."""
        return {
            "line": {"color": self.colour, "dash": self.dash, "width": 2},
            "marker": {"color": self.colour, "symbol": self.symbol, "size": 7},
        }


def styles(families: Iterable[str]) -> dict[str, Style]:
    """A style for each family, in order of first appearance. The baseline is always grey."""
    others = [family for family in dict.fromkeys(families) if family != "baseline"]
    return {"baseline": Style(GREY, "square", "dot")} | {
        family: Style(
            PALETTE[index % len(PALETTE)],
            SYMBOLS[index % len(SYMBOLS)],
            DASHES[index // len(PALETTE) % len(DASHES)],
        )
        for index, family in enumerate(others)
    }


def family_styles(tables: Mapping[str, pd.DataFrame]) -> dict[str, Style]:
    """The styles of a run's families and reference models, the same in every chart."""
    return styles([*tables["trials"]["family"].unique(), *tables["summary"]["family"].unique()])


def text(value: object) -> str:
    """Keep a name literal in a plotly label, which would otherwise read tags and `%{fields}` in it."""
    return html.escape(str(value), quote=False).replace("%{", "%&#123;")


def shortened(name: str) -> str:
    """For a tick. The end of a long name is kept, since similar names differ there."""
    if len(name) > NAME_LENGTH:
        name = "…" + name[-NAME_LENGTH:]
    return text(name)


def wrapped(words: str, width: int = 28) -> str:
    """An axis title in at most two lines, which is what fits beside a chart on a phone."""
    return "<br>".join(map(text, textwrap.wrap(words, width, max_lines=2, placeholder="…")))


def spaced(positions: Sequence[float], most: int) -> list[float]:
    """Those of the rising `positions` that leave room for their labels, on an axis that fits `most`."""
    kept = list(positions[:1])
    for position in positions[1:]:
        if position - kept[-1] >= (positions[-1] - positions[0]) / (most - 1):
            kept.append(position)
    return kept


def figure(traces: Iterable[Any], x: str = "", y: str = "", **layout: Any) -> go.Figure:
    """A figure with axis titles `x` and `y`. The page adds the fonts, margins and grid."""
    frame = {"template": "none", "xaxis": {"title": {"text": x}}, "yaxis": {"title": {"text": y}}}
    return go.Figure(list(traces), frame).update_layout(**layout)
