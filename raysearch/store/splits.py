"""`splits.json`: which split each image of a run is in. And which images trained or chose its models."""

import base64
import json
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from raysearch.store.folder import Folder
from raysearch.store.seals import seal

SPLITS_FILE = "splits.json"
SKETCH_WORDS = 4
"""A sketch has this many words of 64 bits."""


def pack(keys: NDArray[np.uint64]) -> str:
    return base64.b64encode(keys.astype(">u8").tobytes()).decode()


def unpack(packed: str | None) -> NDArray[np.uint64]:
    return np.frombuffer(base64.b64decode(packed or "", validate=True), ">u8").astype(np.uint64)


def _whole_keys(packed: str) -> str:
    unpack(packed)
    return packed


def _whole_sketches(packed: str) -> str:
    unpack(packed).reshape(-1, SKETCH_WORDS)
    return packed


Packed = Annotated[str, AfterValidator(_whole_keys)]
"""Digests of 64 bits, in base64."""
Sketches = Annotated[str, AfterValidator(_whole_sketches)]


class RecordedSplits(BaseModel):
    """The splits that a run goes on with."""

    model_config = ConfigDict(frozen=True)

    members: dict[str, Packed] = Field(default_factory=dict, repr=False)
    """The images of `train`, `validation` and `test`, before any limit. Removed images stay listed."""
    amounts: dict[str, int | float] = Field(default_factory=dict)
    """The count or share of each split that was held out of train."""
    unchecked: tuple[str, ...] = ()
    """The splits, and each `shifted/NAME`, that were made before near copies were looked for."""


class SeenImages(BaseModel):
    """What an audit must know of the images behind a model. It tells who they show, so it is private."""

    model_config = ConfigDict(frozen=True)

    trained: Packed = Field(default="", repr=False)
    """The identities of the images that trained it."""
    chose: Packed | None = Field(default=None, repr=False)
    """Of those that chose it among other models. None if that is unknown, as in an export of format 3."""
    trained_sketches: Sketches = Field(default="", repr=False)
    chose_sketches: Sketches = Field(default="", repr=False)
    """Of the same images, by which their near copies are known."""
    splits: RecordedSplits | None = None
    """Those of its run."""


def read_splits(folder: Folder) -> RecordedSplits | None:
    """None if the run has no such record, or a damaged one."""
    try:
        values = json.loads(folder.read(SPLITS_FILE) or b"")
        if values.pop("sha256") != seal(values):
            return None
        return RecordedSplits.model_validate(values)
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


def write_splits(folder: Folder, splits: RecordedSplits) -> None:
    values = splits.model_dump(mode="json")
    folder.write(SPLITS_FILE, json.dumps(values | {"sha256": seal(values)}).encode())
