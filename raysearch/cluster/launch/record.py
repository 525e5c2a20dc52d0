"""What the user's machine remembers of a run's last launch.

It names hosts and commands, so it is kept in the user's home. A run folder, which may come from anyone, holds
only its id.
"""

import json
import re
import secrets
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from raysearch.cluster.launch.remote.job import Outcome, Way
from raysearch.cluster.launch.sites import aws
from raysearch.errors import InputError
from raysearch.passwords import without_passwords
from raysearch.spec import Spec, code, dump_spec, load_spec
from raysearch.spec.document import parse
from raysearch.spec.identity import digest
from raysearch.store.atomic import written_whole
from raysearch.store.folder import Folder
from raysearch.upgrade import upgrade_launched_spec

LAUNCH_FILE = "launch.json"
STATE_FOLDER = ".raysearch"


class Launch(BaseModel):
    """All that a later command needs to find a job's machines."""

    launch_id: str = Field(default_factory=lambda: secrets.token_hex(5))
    """A run keeps it from launch to launch, and with it its folders on the machines."""
    out: str
    """The run folder, as this machine names it."""
    way: Way
    flags: list[str] = Field(default_factory=list)
    """Those of `submit` that say where it runs, for the commands that the report suggests."""
    stage: Literal["preparing", "started", "home"] = "preparing"
    """`home` once the results are fetched and the machines released."""
    pythons: dict[str, str] = Field(default_factory=dict)
    """The path of Python on each host, the head first."""
    cluster: dict[str, Any] = Field(default_factory=dict)
    """The cluster file as Ray's launcher got it. It finds a stopped head again only with the same file."""
    launcher_key: str | None = None
    """The private key that the launcher chose, if the cluster file names none."""
    head_id: str | None = None
    """The cloud's id for the head, which outlasts its address."""
    slurm_cluster: str | None = None
    """The cluster that `sbatch` says it has sent the job to. Empty for the default one."""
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
    """Set once its results are fetched, or it is given up before it has started."""
    is_fetched: bool = False
    """Whether the head's results were copied here, so that its disk is no longer needed."""

    @property
    def folder(self) -> Path:
        return _state_folder(self.launch_id)

    @property
    def awaits_release(self) -> bool:
        """Whether it is over, except that its machines may still be running."""
        return self.outcome is not None and self.stage != "home"

    def loaded_spec(self) -> Spec | None:
        """None if this version cannot read it."""
        try:
            return _loaded(self.spec)
        except InputError:
            return None

    def is_of(self, spec: Spec) -> bool:
        """Whether it runs these very settings and modules, whichever version wrote them down."""
        launched = self.loaded_spec()
        if launched is None or self.modules != modules_digest(spec):
            return False
        return _in_effect(launched) == _in_effect(_loaded(dump_spec(spec)))

    def save(self, run: Folder) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with written_whole(self.folder / LAUNCH_FILE) as file:
            file.write(self.model_dump_json(indent=2).encode())
        if _launch_id(run) != self.launch_id:
            run.write(LAUNCH_FILE, json.dumps({"launch_id": self.launch_id}).encode())


def _loaded(text: str) -> Spec:
    return load_spec(upgrade_launched_spec(parse(text, LAUNCH_FILE) or {}))


def _in_effect(spec: Spec) -> dict[str, Any]:
    """Its settings, which are the same whether a default learning rate is written out or left open."""
    values = spec.model_dump(mode="json")
    values["rates"] = [example.train.lr for example in spec.examples]
    del values["train"]["lr"]
    for family in values["families"].values():
        train = family.get("train") or {}
        if isinstance(train, dict) and isinstance(train.get("lr"), float):  # An axis of rates stays.
            del train["lr"]
        family["train"] = train
    return values


def modules_digest(spec: Spec) -> str:
    return digest(code.collect(spec.functions, spec.code))


def last_launch(run: Folder) -> Launch | None:
    """None if this machine has launched no search there. A moved folder keeps its launch; a copy has none."""
    launch_id = _launch_id(run)
    if launch_id is None:
        return None
    try:
        launch = Launch.model_validate_json((_state_folder(launch_id) / LAUNCH_FILE).read_bytes())
    except (OSError, ValueError):
        return None
    location = without_passwords(run.location)
    if launch.out != location and not _was_moved(launch, run):
        return None
    launch.out = location
    if "launcher_key" not in launch.model_fields_set:
        _separate_launcher_key(launch)
    return launch


def _separate_launcher_key(launch: Launch) -> None:
    """Earlier records have the launcher's key inside the cluster file, which the launcher then refuses."""
    if not launch.cluster or not aws.is_aws(launch.cluster):
        return
    auth = launch.cluster["auth"]
    head = launch.cluster["available_node_types"][launch.cluster["head_node_type"]]
    has_launchers_name = Path(auth.get("ssh_private_key", "")).name.startswith("ray-autoscaler_")
    if aws.type_without_key_name(launch.cluster) or (
        has_launchers_name and "KeyName" not in head["node_config"]
    ):
        launch.launcher_key = auth.pop("ssh_private_key")


def _was_moved(launch: Launch, run: Folder) -> bool:
    """Whether `run` is the launch's own folder under another path, and not a copy of it."""
    original = Folder(launch.out)
    if not (run.local and original.local):
        return False
    if _launch_id(original) != launch.launch_id:
        return True
    return run.local.samefile(original.local)


def _launch_id(run: Folder) -> str | None:
    try:
        launch_id: str = json.loads(run.read(LAUNCH_FILE) or "{}")["launch_id"]
        return launch_id if re.fullmatch("[0-9a-f]{10}", launch_id) else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _state_folder(launch_id: str) -> Path:
    return Path.home() / STATE_FOLDER / "launches" / launch_id
