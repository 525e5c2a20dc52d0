"""How many images lie behind the verdict's figures."""

from collections import defaultdict
from collections.abc import Sequence

from raysearch.report import wording
from raysearch.report.measures import Measure

IMAGES = {
    "test_accuracy": "clean",
    "test_gaussian_accuracy": "noisy",
    "corruption_accuracy": "corrupted",
    "mce": "corrupted",
    "shifted_accuracy": "shifted",
}
"""By a measure's column. The others are attacks."""


def images_behind(measures: Sequence[Measure], position: int) -> str:
    """`359 test images`, or `100 corrupted and 359 clean images`. Each image counts once."""
    kinds: dict[int, list[str]] = defaultdict(list)
    for measure in measures:
        if measure.known(position):
            kinds[measure.estimates[position].images].append(IMAGES.get(measure.column, "attacked"))
    if not kinds:
        return ""
    if len(kinds) == 1 and not any("shifted" in names for names in kinds.values()):
        return wording.count(next(iter(kinds)), "test image")
    counts = (f"{images:,} {name}" for images, names in kinds.items() for name in dict.fromkeys(names))
    return f"{wording.listing(counts)} images"
