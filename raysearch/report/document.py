"""The report as plain text and figures. Each output format lays it out and does its own escaping."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from raysearch.report.charts import Chart

LONGEST_WORD = 24
"""In a table, a word of up to this many letters is never broken."""
WHAT_FAILS = "What fails"
"""The title of a section that the verdict and the advice link to."""


@dataclass(frozen=True)
class Paragraph:
    text: str
    minor: bool = False
    """Small print, such as how to read a table."""


@dataclass(frozen=True)
class Item:
    text: str
    command: str = ""
    """A whole command to copy."""
    link: str = ""
    """The title of the section that says more, or the `anchor` of a row."""


@dataclass(frozen=True)
class Bullets:
    items: Sequence[Item]


@dataclass(frozen=True)
class Facts:
    entries: dict[str, str]


@dataclass(frozen=True)
class TableCell:
    text: str
    notes: Sequence[str] = ()
    """Smaller lines under the text."""
    warning: str = ""
    shade: float = 0.0
    """From 0 to 1: how strongly it is marked as bad."""


@dataclass(frozen=True)
class Row:
    cells: Sequence[TableCell]
    """If they are fewer than the table's columns, the last spans the rest."""
    chosen: bool = False
    anchor: str = ""
    """A name that an `Item` can link to."""


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Row]
    title: str = ""


@dataclass(frozen=True)
class Charts:
    charts: Sequence[Chart]
    title: str = ""
    caption: str = ""
    """What holds for all of the charts."""


@dataclass(frozen=True)
class Picture:
    caption: str
    png: bytes


@dataclass(frozen=True)
class Gallery:
    title: str
    pictures: Sequence[Picture]
    width: int = 9
    """The least room for a picture, in rem."""


@dataclass(frozen=True)
class Slider:
    """A control for Z, with the chart that it marks. Accuracies are fractions."""

    minimum: float
    """The run's own Z."""
    low: float
    high: float
    families: list[list[dict[str, Any]]]
    """The picks of each family as Z rises, and in `overall` those across families."""
    overall: list[dict[str, Any]]
    chart: Chart
    highlights: bool
    """False if the overall pick is of no use."""


Block = Paragraph | Bullets | Facts | Table | Charts | Picture | Gallery | Slider


def chart_blocks(*charts: Chart) -> list[Block]:
    """One block of these charts, or no block if there are none."""
    return [Charts(charts)] if charts else []


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Figure:
    title: str
    value: str
    change: str
    detail: str
    tone: str = ""
    """`better` or `worse`, for a change that is beyond chance."""
    warning: str = ""


@dataclass(frozen=True)
class Verdict:
    """The first screen. In a terminal, each figure and command has one line."""

    decision: str
    headline: str
    figures: Sequence[Figure]
    note: Item | None
    commands: Sequence[Item]
    chart: Chart | None
    details: Sequence[str] = ()
    """Sentences that go on from the figures."""


@dataclass(frozen=True)
class Report:
    name: str
    subtitle: str
    verdict: Verdict
    sections: Sequence[Section]
