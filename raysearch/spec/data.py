"""Which images to use, and how to split them."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from raysearch.spec.values import Amount, Count, Settings, as_list
from raysearch.upgrade import DataConventions, data_conventions_of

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


def _read_name(value: Any) -> str:
    """A heading, a folder or a cell. A number or `true` stands for its text."""
    if not isinstance(value, str | int | float) or not str(value).strip():
        raise ValueError("should be a name")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _read_heading(value: Any) -> Any:
    if value is True:
        raise ValueError("should be a column's heading, or false for none")
    return value if value is None or value is False else _read_name(value)


def _read_headings(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return _read_heading(value)
    if len(value) < 2:
        raise ValueError("should be one heading, or a list of the 0/1 columns of two or more classes")
    return tuple(map(_read_name, value))


def _read_classes(value: Any) -> Any:
    if value is None or value == "alphabetical":
        return value
    if not isinstance(value, list | tuple) or not value:
        raise ValueError("should be a list of names, or alphabetical")
    names = tuple(map(_read_name, value))
    if len(set(names)) < len(names):
        raise ValueError("should give each class once")
    return names


Names = Annotated[tuple[Annotated[str, BeforeValidator(_read_name)], ...], BeforeValidator(as_list)]


class Columns(Settings):
    """The headings of a label table, where they are not the usual ones."""

    path: Annotated[str, BeforeValidator(_read_name)] | None = None
    """Each image's path or id."""
    label: Annotated[str | tuple[str, ...] | Literal[False] | None, BeforeValidator(_read_headings)] = None
    """Its class, or a list of one 0/1 column for each class. `false` ignores tables among class folders."""
    split: Annotated[str | Literal[False] | None, BeforeValidator(_read_heading)] = None
    """Its split. `false` says that no column gives it."""


class Splits(Settings):
    """Each split's folders, within the source; or its values in the split column."""

    train: Names = ()
    validation: Names = ()
    test: Names = ()

    @model_validator(mode="after")
    def _apart(self) -> Self:
        if len(self.by_name) < len(self.train) + len(self.validation) + len(self.test):
            raise ValueError("should give each folder or value once")
        return self

    @property
    def by_name(self) -> dict[str, str]:
        """The split of each folder or value."""
        return {name: split for split, names in self for name in names}


class Data(Settings):
    """Which images a run uses, and how they are split."""

    source: str = Field(min_length=1)
    """A built-in name; class folders, Parquet, `.npz` or CSV; for detection, COCO, Pascal VOC or YOLO."""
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
    """The side of the square that images are brought to. For detection, their longer side."""
    group_by: Annotated[str | Literal[False] | None, BeforeValidator(_read_heading)] = None
    """A column whose groups stay in one split. By default one such as `patient_id`; `false` for none."""
    classes: Annotated[tuple[str, ...] | Literal["alphabetical"] | None, BeforeValidator(_read_classes)] = (
        None
    )
    """The classes in the order of the model's outputs. `alphabetical` is torchvision's `ImageFolder`'s."""
    bit_depth: Annotated[Count, Field(ge=8, le=16)] | None = None
    """How many bits the pixels of 16-bit images use. By default, the fewest that hold the brightest."""
    stream: Literal["auto"] | bool = "auto"
    """Decode images batch by batch instead of keeping them on the device."""
    shifted: dict[
        Annotated[str, Field(min_length=1, max_length=100)], Annotated[str, Field(min_length=1)]
    ] = Field(default_factory=dict, max_length=100)
    """More labelled sets of the same classes, from another camera or site: a source for each name."""
    columns: Columns = Columns()
    """The headings of a label table, where they are not the usual ones."""
    images: Annotated[str, Field(min_length=1)] | None = None
    """The folder that a table's paths start from; by default the table's own."""
    splits: Splits = Splits()
    """The splits' folders, or their values in the split column, where those have other names."""
    rules: Literal[1, 2] = 2
    """A run writes this, to keep its way of reading and splitting data. Leave it out of your own file."""

    @property
    def conventions(self) -> DataConventions:
        return data_conventions_of(self.rules)

    def with_conventions_of(self, other: "Data") -> Self:
        return self.model_copy(update={"rules": other.rules})

    @property
    def finds_groups(self) -> bool:
        """Whether the groups are to be told from the names of columns and files."""
        return self.group_by is None and self.conventions.keeps_subjects_together
