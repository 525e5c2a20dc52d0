"""The search spaces that come with raysearch."""

import contextlib
import json
from pathlib import Path
from typing import Any

from raysearch.errors import InputError
from raysearch.spec.document import Document
from raysearch.spec.schema import spec_schema

SCHEMA = "raysearch.schema.json"
BACKBONES = "backbones"
"""The family of probes in `my_images`."""


def shipped_spaces() -> dict[str, Path]:
    package = Path(__file__).resolve().parents[1]
    # A wheel holds them inside the package; a checkout, beside it.
    folder = (
        package / "search_spaces"
        if (package / "search_spaces").is_dir()
        else package.parent / "search_spaces"
    )
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def my_images() -> dict[str, Any]:
    """The values of the search for a folder of images."""
    return Document.read(shipped_spaces()["my_images"]).values


def headline(path: Path) -> str:
    """A shipped space's first comment line."""
    return path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")


def copy_space(name: str, folder: Path) -> Path:
    """The schema goes beside the copy, whose first line points an editor to it."""
    spaces = shipped_spaces()
    source = spaces.get(name.removesuffix(".yaml"))
    if source is None:
        raise InputError(f"No shipped space is called `{name}`. There are: {', '.join(spaces)}.")
    target = folder / source.name
    try:
        with target.open("xb") as file:
            file.write(f"# yaml-language-server: $schema={SCHEMA}\n".encode() + source.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot create {target}: {error.strerror}. Nothing was changed.") from None
    with contextlib.suppress(OSError):  # Only completion depends on it.
        (folder / SCHEMA).write_text(json.dumps(spec_schema(), indent=2))
    return target
