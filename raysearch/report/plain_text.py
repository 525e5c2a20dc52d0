"""A part of the report as lines for a terminal. Tables, charts and small print are left out."""

from raysearch.report.document import Bullets, Paragraph, Section

INDENT = "  "


def to_lines(section: Section) -> list[str]:
    lines = [section.title]
    for block in section.blocks:
        if isinstance(block, Paragraph) and not block.minor:
            lines.append(block.text)
        elif isinstance(block, Bullets):
            for item in block.items:
                lines += [item.text, INDENT + item.command] if item.command else [item.text]
    return lines
