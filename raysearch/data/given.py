"""What a run's given models, and its own earlier commands, need of its data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from raysearch.data.decode import Framing
from raysearch.data.framing import ChooseFraming
from raysearch.data.images import Keys
from raysearch.spec import ORIGINAL, Spec
from raysearch.store.splits import RecordedSplits, SeenImages, unpack


def _no_keys() -> Keys:
    return np.zeros(0, np.uint64)


@dataclass(frozen=True, eq=False)
class Given:
    """What is known of the data before it is read."""

    framing: Framing | None = None
    """How the images were framed that the original, or the largest audited detector, was trained on."""
    started_from: Keys = field(default_factory=_no_keys)
    """The identities of the images that trained the original. They neither select nor test."""
    trained_on: Keys = field(default_factory=_no_keys)
    """Of those that trained or chose any of the models. They do not test."""
    sketches: Keys = field(default_factory=_no_keys)
    """Of the same images, one after another. Their near copies do not test either."""
    original: SeenImages | None = None
    knows_every_model: bool = False
    """Whether there are models, and each lists its images."""
    partly_listed: tuple[Keys, ...] = ()
    """For each export of format 3, which does not list those that chose it: the images that trained it."""
    recorded: RecordedSplits | None = None
    """The splits to go on with."""
    choose_framing: ChooseFraming | None = None
    """How the run's classifiers want the images framed."""

    @classmethod
    def of(cls, spec: Spec, framing: Framing | None, seen: Mapping[str, SeenImages]) -> "Given":
        """`seen` is by the names of those `finished_models` whose images are known."""
        original = seen.get(ORIGINAL) if spec.has_original else None
        listed = [packed for images in seen.values() for packed in (images.trained, images.chose)]
        sketched = [images.trained_sketches for images in seen.values()]
        sketched += [images.chose_sketches for images in seen.values()]
        audited = [images for name, images in seen.items() if name in spec.audited_models]
        splits = [images.splits for images in audited if images.splits]
        return cls(
            framing,
            started_from=unpack(original.trained if original else None),
            trained_on=np.concatenate([_no_keys(), *map(unpack, listed)]),
            sketches=np.concatenate([_no_keys(), *map(unpack, sketched)]),
            original=original,
            knows_every_model=0 < len(seen) == len(spec.finished_models),
            partly_listed=tuple(unpack(images.trained) for images in seen.values() if images.chose is None),
            # An audit holds out what the first model's run did, but tolerates none of that run's copies.
            recorded=splits[0].model_copy(update={"unchecked": ()}) if splits else None,
        )


NOTHING_GIVEN = Given()
