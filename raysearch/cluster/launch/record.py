"""What the user's machine remembers of a run's last launch.

It names hosts and commands, so it is kept in the user's home. A run folder, which may come from anyone, holds
only its id.
"""

import contextlib
import json
import re
import secrets
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from raysearch.cluster.launch.remote.job import Outcome, Way
from raysearch.passwords import without_passwords
from raysearch.spec import Spec, code, dump_spec
from raysearch.spec.identity import digest
from raysearch.store.atomic import written_whole
from raysearch.store.folder import Folder

LAUNCH_FILE = "launch.json"
STATE_FOLDER = ".raysearch"


class Launch(BaseModel):
    launch_id: str = Field(default_factory=lambda: secrets.token_hex(5))
    """A run keeps it from launch to launch, and with it its folders on the machines."""
    out: str
    way: Way
    flags: list[str] = Field(default_factory=list)
    """Those of `submit` that say where it runs, for the commands that the report suggests."""
    stage: Literal["preparing", "started", "home"] = "preparing"
    pythons: dict[str, str] = Field(default_factory=dict)
    """By host, the head first."""
    cluster: dict[str, Any] = Field(default_factory=dict)
    """The cluster file as Ray's launcher got it."""
    job: str = ""
    """The job folder on the head."""
    is_shared: bool = False
    """Whether the driver writes to `out` itself."""
    spec: str = ""
    """With this machine's paths."""
    modules: str = ""
    """A digest of the user's modules."""
    earlier_spec: str | None = None
    """The checksum of the run folder's `spec.yaml` before the launch."""
    copies: dict[str, str] = Field(default_factory=dict)
    """For each folder of inputs on the machines, the one here that it came from."""
    outcome: Outcome | None = None
    """Once its results are home."""

    @property
    def folder(self) -> Path:
        return _folder(self.launch_id)

    def is_of(self, spec: Spec) -> bool:
        return (self.spec, self.modules) == (dump_spec(spec), modules_digest(spec))

    def save(self, run: Folder) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with written_whole(self.folder / LAUNCH_FILE) as file:
            file.write(self.model_dump_json(indent=2).encode())
        if _launch_id(run) != self.launch_id:
            run.write(LAUNCH_FILE, json.dumps({"launch_id": self.launch_id}).encode())


def modules_digest(spec: Spec) -> str:
    return digest(code.collect(spec.functions, spec.code))


def last_launch(run: Folder) -> Launch | None:
    """None if this machine has launched no search there. A moved folder keeps its launch; a copy has none."""
    if not (launch_id := _launch_id(run)):
        return None
    try:
        launch = Launch.model_validate_json((_folder(launch_id) / LAUNCH_FILE).read_bytes())
    except (OSError, ValueError):
        return None
    if launch.out != (location := without_passwords(run.location)):
        original = Folder(launch.out)
        if not (run.local and original.local):
            return None
        if _launch_id(original) == launch_id and not run.local.samefile(original.local):
            return None
        launch.out = location
    return launch


def _launch_id(run: Folder) -> str | None:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        found = re.fullmatch("[0-9a-f]{10}", json.loads(run.read(LAUNCH_FILE) or "{}")["launch_id"])
        return found[0] if found else None
    return None


def _folder(launch_id: str) -> Path:
    return Path.home() / STATE_FOLDER / "launches" / launch_id
