"""The settings that say how a source is laid out."""

from dataclasses import dataclass, field

from raysearch.errors import InputError
from raysearch.spec.data import Columns, Data


@dataclass(frozen=True)
class ReadOptions:
    settings: Data
    columns: Columns
    images: str | None = None
    splits: dict[str, str] = field(default_factory=dict)
    """The split that each folder or value in `data.splits` stands for."""
    is_shifted: bool = False
    """Whether this is a `data.shifted` set: its splits are ignored, and the default headings apply too."""
    files_used: set[str] = field(default_factory=set)
    """The readers add the tables and lists that they use, and the images that those name."""

    @property
    def group_by(self) -> str | None:
        """The column that is named as the groups."""
        return self.settings.group_by or None

    @property
    def table_setting(self) -> str | None:
        """A setting that is given and makes sense only with a label table."""
        if self.is_shifted or not (self.images or any(dict(self.columns).values())):
            return None
        return "data.images" if self.images else "data.columns"

    def refuse_layout(self, reason: str) -> None:
        """Raise `InputError` if a layout setting is given for a source whose layout is fixed."""
        if setting := "data.splits" if self.splits else self.table_setting:
            raise InputError(f"{setting} does not apply: {reason}. Remove the setting.")

    @classmethod
    def of(cls, settings: Data) -> "ReadOptions":
        return cls(settings, settings.columns, settings.images, settings.splits.by_name)

    @classmethod
    def for_shifted(cls, settings: Data) -> "ReadOptions":
        return cls(settings, settings.columns.model_copy(update={"split": None}), is_shifted=True)
