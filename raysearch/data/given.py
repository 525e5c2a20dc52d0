"""What the models that a run is given need of its data."""

from dataclasses import dataclass, field

import numpy as np

from raysearch.data.decode import Framing
from raysearch.data.images import Keys


@dataclass(frozen=True, eq=False)
class Given:
    """What the descriptions of a run's given models say about the data."""

    framing: Framing | None = None
    """How the images were framed that the original, or the first audited model, was trained on."""
    started_from: Keys = field(default_factory=lambda: np.zeros(0, np.uint64))
    """The identities of the images that trained the original. They neither select nor test."""
    trained_on: Keys = field(default_factory=lambda: np.zeros(0, np.uint64))
    """Of those that trained any of the models. They do not test."""


NOTHING_GIVEN = Given()
