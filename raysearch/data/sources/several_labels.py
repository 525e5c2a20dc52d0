"""Tell cells that hold several labels, such as `cat dog`, from class names such as `hot dog`."""

import re
from collections.abc import Callable, Collection, Sequence

from raysearch.data.classes import matched
from raysearch.data.index import some
from raysearch.data.sources.options import ReadOptions
from raysearch.errors import InputError

ONE_CLASS = "raysearch takes one class for each image, and cannot use several labels in a cell."
SEPARATORS = ("|", ";", ",", " ")
DECIMAL_COMMA = re.compile(r"\d+,0+")
"""A whole number as some spreadsheets write it."""


def refuse_several_labels(labels: Sequence[str], options: ReadOptions, where: Callable[[int], str]) -> None:
    """`labels` has each row's cell, and `where` names a row. A name in `data.classes` is one class."""
    names = list(dict.fromkeys(labels))
    listed = options.settings.classes if isinstance(options.settings.classes, tuple) else ()
    known = {*listed, *matched(names, listed)}
    for separator in SEPARATORS:
        found = [name for name in combinations([*names, *listed], separator) if name not in known]
        if found:
            parts = [repr(part[:40]) for part in _parts(found[0], separator)]
            raise InputError(
                f"{where(labels.index(found[0]))}: {found[0][:80]!r} looks like the labels {some(parts)}. "
                f"{ONE_CLASS} Keep one label in each row. If such a cell is the name of one class, list "
                "all the classes in data.classes."
            )


def combinations(names: Collection[str], separator: str) -> list[str]:
    """The names that are made of several labels. None, unless that is most of those with the separator.

    So `ski mask` may be a class beside `ski` and `mask`, among other names of two words.
    """
    parts = {name: _parts(name, separator) for name in names}
    long = {name: words for name, words in parts.items() if len(set(words)) > 1}
    alone = {words[0] for words in parts.values() if len(words) == 1}
    # A name keeps its order, as in `rotten apple`. A label may come before one and after another.
    anywhere = {words[0] for words in long.values()} & {words[-1] for words in long.values()}
    labels = alone | anywhere
    word_sets = {frozenset(words) for words in parts.values()}
    has_few_words = len(frozenset().union(*word_sets)) < len(word_sets)
    found = []
    for name, words in long.items():
        is_label = [word in labels for word in words]
        is_made_of_labels = all(is_label) if separator == " " else any(is_label)
        # Some labels never stand alone, such as the weather of a satellite's image.
        adds_to_another = len(words) > 2 and any(frozenset(words) - {word} in word_sets for word in words)
        if is_made_of_labels or (has_few_words and adds_to_another):
            found.append(name)
    return found if 2 * len(found) > len(long) else []


def _parts(name: str, separator: str) -> list[str]:
    if DECIMAL_COMMA.fullmatch(name):
        return [name]
    return [part.strip() for part in name.split(separator) if part.strip()]
