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
    kinds_by_size: dict[int, list[str]] = defaultdict(list)
    for measure in measures:
        if not measure.known(position):
            continue
        kinds = kinds_by_size[measure.estimates[position].images]
        kind = IMAGES.get(measure.column, "attacked")
        if kind not in kinds:
            kinds.append(kind)
    if not kinds_by_size:
        return ""
    sizes = list(kinds_by_size)
    if len(sizes) == 1 and "shifted" not in kinds_by_size[sizes[0]]:
        return wording.count(sizes[0], "test image")
    counts = [f"{size:,} {kind}" for size, kinds in kinds_by_size.items() for kind in kinds]
    return f"{wording.listing(counts)} images"
