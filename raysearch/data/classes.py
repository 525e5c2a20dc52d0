"""From the names that label the images to the classes, in the order of a model's outputs."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from raysearch.data.index import some
from raysearch.errors import InputError
from raysearch.spec.data import Data


class Classes(NamedTuple):
    names: list[str]
    of_label: dict[str, str]
    """The class that each of the source's names stands for."""
    notes: list[str]


def choose_classes(sizes: Mapping[str, int], settings: Data) -> Classes:
    """`sizes` has the source's names in their order, with how often each is used."""
    if isinstance(settings.classes, tuple):
        of_label = matched([name for name, size in sizes.items() if size], settings.classes)
        if unknown := [name for name, size in sizes.items() if size and name not in of_label]:
            raise InputError(
                f"The data has classes that the model lacks: {some(unknown)}. The model's, from data.classes "
                f"or from its description, are {some(settings.classes, 20)}. Name them alike."
            )
        return Classes(list(settings.classes), of_label, [])

    spellings = defaultdict(list)
    for name in sizes:
        spellings[plain(name) if settings.conventions.merges_spellings else name].append(name)
    of_label = {}
    notes = []
    for key, twins in spellings.items():
        if len(twins) > 1 and len(key) == 1 and key.isalpha():
            raise InputError(
                f"{' and '.join(map(repr, twins))} may be one class or several. List every class in "
                "data.classes: a name that is left out joins the one that it resembles."
            )
        usual = max(twins, key=sizes.__getitem__)
        of_label |= dict.fromkeys(twins, usual)
        if others := [repr(name) for name in twins if name != usual]:
            notes.append(f"The class {usual!r} is also spelt {some(others)}. These are one class.")
    names = [name for name in sizes if of_label[name] == name]
    if notes and all(re.fullmatch(r"-?\d{1,18}", plain(name)) for name in names):  # `1.0` kept them from it.
        names.sort(key=lambda name: int(plain(name)))
    return Classes(sorted(names) if settings.classes == "alphabetical" else names, of_label, notes)


def matched(names: Sequence[str], classes: Sequence[str]) -> dict[str, str]:
    """For each name that has one: the class of that spelling, or else the only one that resembles it."""
    alike = defaultdict(list)
    for class_name in classes:
        alike[plain(class_name)].append(class_name)
    found = {name: [name] if name in alike[plain(name)] else alike[plain(name)] for name in names}
    return {name: matches[0] for name, matches in found.items() if len(matches) == 1}


def plain(name: str) -> str:
    """Without what a slip of the hand or a spreadsheet changes."""
    spaced = " ".join(re.sub(r"(?<=[^\W\d])[-_](?=\w)", " ", unicodedata.normalize("NFKC", name)).split())
    visible = "".join(filter(str.isprintable, spaced)).casefold().rstrip(".")
    return re.sub(r"^(\d+)[.,]0+$", r"\1", visible)
