"""The commands that help to write a search space."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument


def init(name: Annotated[str | None, Argument(help="Leave out to list them.")] = None) -> None:
    """Copy a shipped search space into the current folder."""
    from raysearch.spec.shipped import copy_space, headline, shipped_spaces

    if name is None:
        for space, path in shipped_spaces().items():
            print(f"{space:38} {headline(path)}")
    else:
        file = copy_space(name, Path()).name
        print(f"Wrote {file}. Edit it, check it with `raysearch plan {file}`, then `raysearch run {file}`.")


def schema() -> None:
    """Print the JSON Schema of a search-space file, for an editor."""
    from raysearch.spec.schema import spec_schema

    print(json.dumps(spec_schema(), indent=2))
