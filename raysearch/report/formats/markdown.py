"""The report as text: GitHub-flavoured Markdown, or lines for a terminal. Charts are left to the HTML."""

import re

from raysearch.report.document import (
    Block,
    Bullets,
    Facts,
    Figure,
    Gallery,
    Item,
    Paragraph,
    Report,
    Row,
    Table,
    TableCell,
    Verdict,
)

MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]")
"""What Markdown could read as markup. An underscore inside a word never is."""


def escape(text: str) -> str:
    escaped = MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
    return re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", escaped)


def to_markdown(document: Report) -> str:
    parts = [f"# {escape(document.name)}", escape(document.subtitle)]
    verdict = document.verdict
    items = [Item(f"{each.title}: {_figure(each)}") for each in verdict.figures]
    items += map(Item, verdict.details)
    lists = (Bullets([*items, *filter(None, [verdict.note])]), Bullets(verdict.commands))
    parts += [f"## {escape(verdict.headline)}", *filter(None, map(_block, lists))]
    for section in document.sections:
        if blocks := list(filter(None, map(_block, section.blocks))):
            parts += [f"## {escape(section.title)}", *blocks]
    parts.append("The charts and pictures are in [report.html](report.html).")
    return "\n\n".join(parts) + "\n"


def _block(block: Block) -> str:
    match block:
        case Paragraph():
            return escape(block.text)
        case Bullets():
            return "\n".join(map(_item, block.items))
        case Facts():
            return "\n".join(f"- **{term}:** {escape(text)}" for term, text in block.entries.items())
        case Gallery():
            captions = "\n".join(f"- {escape(picture.caption)}" for picture in block.pictures)
            return f"### {escape(block.title)}\n\n{captions}"
        case Table():
            columns = len(block.header)
            lines = [list(map(escape, block.header)), ["---"] * columns]
            lines += [_row(row, columns) for row in block.rows]
            title = f"### {escape(block.title)}\n\n" if block.title else ""
            return title + "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    return ""


def _item(item: Item) -> str:
    command = "".join(f"\n      {line}" for line in item.command.splitlines())  # An indented code block.
    return f"- {escape(item.text)}" + (f"\n{command}\n" if command else "")


def _row(row: Row, columns: int) -> list[str]:
    cells = [_cell(cell, bold=row.chosen and index == 0) for index, cell in enumerate(row.cells)]
    return cells + [""] * (columns - len(cells))


def _cell(cell: TableCell, bold: bool) -> str:
    text = f"**{escape(cell.text)}**" if bold else escape(cell.text)
    notes = "; ".join(filter(None, [*cell.notes, cell.warning]))
    return f"{text} ({escape(notes)})" if notes else text


def to_lines(verdict: Verdict) -> list[str]:
    """For a terminal: the headline, the figures and their details, a note, and up to two commands."""
    width = max((len(figure.title) for figure in verdict.figures), default=0)
    lines = [verdict.headline, *(f"  {each.title:{width}}  {_figure(each)}" for each in verdict.figures)]
    lines += verdict.details
    lines += [" ".join(verdict.note.text.split())] if verdict.note else []
    return lines + [f"{item.text}: {item.command}" for item in verdict.commands]


def _figure(figure: Figure) -> str:
    parts = (figure.value, f"{figure.change} {figure.detail}".strip(), figure.warning)
    return "; ".join(filter(None, parts))
