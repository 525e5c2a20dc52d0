"""Which split the name of a folder, a file or a key stands for."""

import re
from collections.abc import Mapping
from pathlib import PurePath

from raysearch.data.index import SPLIT_NAMES
from raysearch.data.sources.columns import split_in, words

TRAINVAL = re.compile(r"train.?val", re.IGNORECASE)
"""Train and validation together, as in Pascal VOC."""
UNCLEAR_WORDS = {"eval", "evaluation", "validate", "minival", "holdout", "heldout", "held", "unseen", "fold"}
"""These name a split, and do not say which."""


def looks_like_split(name: str) -> bool:
    return bool(split_in(name) or TRAINVAL.search(name) or UNCLEAR_WORDS.intersection(words(name)))


class SplitNames:
    """The usual names, and before them those of `data.splits`. Case does not matter."""

    def __init__(self, given: Mapping[str, str]) -> None:
        self.given = {_key(PurePath(name).name): split for name, split in given.items()}

    def exactly(self, name: str) -> str | None:
        """For a name that is a split's and no more, such as `Val`. `data.splits` may give `.` for all."""
        return self.given.get(_key(name)) or self.given.get("") or SPLIT_NAMES.get(name.lower())

    def within(self, path: str) -> str | None:
        """For a path such as `valid/a` or `instances_val2017`. The innermost name counts."""
        parts = PurePath(path).parts[::-1]
        given = (self.given.get(key) for key in (*map(_key, parts), ""))
        usual = ("train" if TRAINVAL.search(part) else split_in(part) for part in parts)
        return next(filter(None, given), None) or next(filter(None, usual), None)


def _key(name: str) -> str:
    return re.sub(r"^instances_|\.(txt|json)$", "", name.casefold())
