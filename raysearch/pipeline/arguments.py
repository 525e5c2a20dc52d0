"""From a command's SPEC, `--out` and `--set` to a checked spec and its run folder."""

import os
import re
from collections.abc import Iterable, Mapping

from raysearch.spec import Spec, SpecSource, load_spec
from raysearch.store.folder import Folder
from raysearch.store.inputs import with_kept_modules
from raysearch.store.run import open_run

Location = str | os.PathLike[str]


def spec_and_folder(
    source: SpecSource, out: Location | None, overrides: Iterable[str]
) -> tuple[Spec, Folder]:
    """A run folder as the source stands for its saved spec, and is then the default `out`."""
    if not isinstance(source, Mapping) and ("://" in os.fspath(source) or os.path.isdir(source)):
        saved, _ = open_run(Folder(source), overrides)
        return with_kept_modules(Folder(source), saved), Folder(out or source)
    spec = load_spec(source, overrides)
    return spec, run_folder(spec, out)


def run_folder(spec: Spec, out: Location | None) -> Folder:
    """By default `runs/<name>`, whatever characters the name holds."""
    return Folder(out or os.path.join("runs", re.sub(r"[^\w.+-]+|^\.", "_", spec.name)))
