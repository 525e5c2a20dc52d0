"""The report as text: GitHub-flavoured Markdown, or lines for a terminal. Charts are left to the HTML."""

import re
from collections.abc import Sequence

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
    verdict = document.verdict
    items = [Item(f"{figure.title}: {_figure(figure)}") for figure in verdict.figures]
    items += [Item(detail) for detail in verdict.details]
    if verdict.note:
        items.append(verdict.note)
    parts = [f"# {escape(document.name)}", escape(document.subtitle), f"## {escape(verdict.headline)}"]
    parts += _blocks([Bullets(items), Bullets(verdict.commands)])
    for section in document.sections:
        if blocks := _blocks(section.blocks):
            parts += [f"## {escape(section.title)}", *blocks]
    parts.append("The charts and pictures are in [report.html](report.html).")
    return "\n\n".join(parts) + "\n"


def _blocks(blocks: Sequence[Block]) -> list[str]:
    """The text of those that have any."""
    texts = [_block(block) for block in blocks]
    return [text for text in texts if text]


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
    text = f"- {escape(item.text)}"
    if not item.command:
        return text
    code_block = "".join(f"\n      {line}" for line in item.command.splitlines())
    return f"{text}\n{code_block}\n"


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
    lines = [verdict.headline]
    lines += [f"  {figure.title:{width}}  {_figure(figure)}" for figure in verdict.figures]
    lines += verdict.details
    if verdict.note:
        lines.append(" ".join(verdict.note.text.split()))
    lines += [f"{item.text}: {item.command}" for item in verdict.commands]
    return lines


def _figure(figure: Figure) -> str:
    parts = (figure.value, f"{figure.change} {figure.detail}".strip(), figure.warning)
    return "; ".join(filter(None, parts))
