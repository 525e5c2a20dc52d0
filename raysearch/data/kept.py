"""What a run keeps of its splits and its shifted sets: to go on with them, and for its exports."""

from collections.abc import Mapping

from raysearch.data.given import Given
from raysearch.data.holdout import Division
from raysearch.data.seen import NO_IMAGES, Listing
from raysearch.data.shifted import Halves
from raysearch.spec import Spec
from raysearch.store.splits import RecordedSplits, SeenImages, pack, unpack


def record_of(division: Division, shifted: Mapping[str, Halves]) -> RecordedSplits:
    unchecked = [name for name, halves in shifted.items() if halves.is_unchecked]
    return division.recorded.model_copy(update={"unchecked": (*division.recorded.unchecked, *unchecked)})


def listings_of(division: Division, shifted: Mapping[str, Halves], given: Given) -> dict[str, Listing]:
    """What trained the original counts as train, and what chose it as validation."""
    listings = {
        name: Listing.of(division.survey, rows, division.subjects[rows])
        for name, rows in division.rows.items()
    }
    if original := given.original:
        trained = Listing(unpack(original.trained), unpack(original.trained_sketches))
        chose = Listing(unpack(original.chose), unpack(original.chose_sketches))
        listings["train"] = Listing.joined(listings["train"], trained)
        listings["validation"] = Listing.joined(listings["validation"], chose)
    return listings | {name: halves.listing for name, halves in shifted.items()}


def seen_by_models(listings: Mapping[str, Listing], spec: Spec) -> SeenImages:
    """The images that train or choose the models of this search."""
    choosing: set[str] = {"validation", spec.selection.split}
    if spec.selection.metric == "shifted":
        choosing |= {f"shifted/{name}" for name in spec.data.shifted}
    trained = listings.get("train", NO_IMAGES)
    chose = Listing.joined(*(listings.get(name, NO_IMAGES) for name in choosing))
    return SeenImages(
        trained=pack(trained.images),
        chose=pack(chose.images),
        trained_sketches=pack(trained.sketches),
        chose_sketches=pack(chose.sketches),
    )
