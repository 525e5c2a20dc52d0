"""Which images to use, and how to split them."""

from typing import Annotated, Literal

from pydantic import Field

from raysearch.spec.values import Amount, Count, Settings

BUILT_IN_DATA = (
    "digits",
    "cifar10",
    "cifar100",
    "fashion_mnist",
    "imagenet",
    "tiny_imagenet",
    "restricted_imagenet",
)
SMALL_SIDE = 64
"""Images up to this many pixels a side are handled as CIFAR's are, and larger ones as ImageNet's."""


def is_large(height: int, width: int) -> bool:
    return max(height, width) > SMALL_SIDE


class Data(Settings):
    source: str = Field(min_length=1)
    """A built-in name; or a folder, file or URI of class folders, Parquet, `.npz` or CSV."""
    root: str | None = None
    """Where a built-in data set and its official corruptions lie, or are downloaded to."""
    validation: Amount = 0.1
    """Held out of train, by class, unless the source has a validation split. 0 means none."""
    test: Amount = 0.2
    """Held out when the source has no test split."""
    train_limit: Count | None = None
    """Train on a stratified subset of this size, taken after the hold-out."""
    test_limit: Count | None = None
    """Test on a stratified subset of this size."""
    image_size: Annotated[Count, Field(ge=8, le=2048)] | None = None
    """The side of the square that images are brought to."""
    group_by: str | None = None
    """A column whose groups stay in one split."""
    stream: Literal["auto"] | bool = "auto"
    """Decode images batch by batch instead of keeping them on the device."""
    shifted: dict[
        Annotated[str, Field(min_length=1, max_length=100)], Annotated[str, Field(min_length=1)]
    ] = Field(default_factory=dict, max_length=100)
    """More labelled sets of the same classes, from another camera or site: a source for each name."""
