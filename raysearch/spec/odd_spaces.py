"""Spaces that come with text from a web page or a word processor. YAML takes them for letters."""

import json
import re
import unicodedata

from raysearch.errors import InputError

ODD_SPACE = r"[\xa0\u2000-\u200b\u202f\u205f\u2060\u3000]"
QUOTED_OR_COMMENT = re.compile(r"""(?<![^ \t:,\[{])(?:"(?:\\.|[^"\\])*"|'(?:''|[^'])*')|(?<![^ \t])#.*""")
AT_START = rf"(?<![^\s:,\[{{]){ODD_SPACE}|(?<=(?<!\S)-){ODD_SPACE}"
AT_END = rf"{ODD_SPACE}(?![^\s:,\]}}#])"
AT_EDGE = re.compile(f"{AT_START}|{AT_END}")
"""One inside a name, such as that of a folder, may be meant."""


def refuse_odd_spaces(content: bytes | str, source: str) -> None:
    """Raise `InputError` for one that stands where YAML needs an ordinary space, or beside a key or value."""
    if isinstance(content, bytes):
        content = content.decode(json.detect_encoding(content), errors="replace")
    if not re.search(ODD_SPACE, content):
        return
    for number, line in enumerate(content.splitlines(), start=1):
        visible = QUOTED_OR_COMMENT.sub(lambda hidden: "x" * len(hidden[0]), line)
        if found := AT_EDGE.search(visible):
            name = unicodedata.name(found[0]).lower()
            article = "an" if name[0] in "aeiou" else "a"
            raise InputError(
                f"{source}, line {number}, column {found.start() + 1}: there is {article} {name} "
                f"(U+{ord(found[0]):04X}), which YAML takes for a letter. It often comes with copied text. "
                "Replace every one with an ordinary space."
            ) from None
