"""Making a run that was written on other machines name this machine's files."""

import contextlib
from collections.abc import Mapping
from typing import Any

from raysearch.cluster.launch.record import Launch
from raysearch.evaluation.models import DATA
from raysearch.store.folder import Folder
from raysearch.store.manifest import Manifest
from raysearch.store.record_store import Records
from raysearch.store.records import Score
from raysearch.store.run import SPEC, DamagedManifest, read_manifest, write_manifest
from raysearch.store.seals import checksum

RUN_OPTIONS = ("--delete", "--exclude=*.partial", "--exclude=/lease.json", "--exclude=/launch.json")
"""For rsync, with a run folder in either direction."""
FETCH_OPTIONS = (
    *RUN_OPTIONS,
    "--filter=risk checkpoint.safetensors",
    "--filter=risk /trials/*/cleaned",
    "--filter=risk /run-inputs/code/**",
    "--filter=risk /progress/*",
    "--filter=risk /tensorboard/**",
    "--filter=protect *",
)
"""Only what a driver deletes as it goes is deleted here too."""


def spec_checksum(folder: Folder) -> str | None:
    content = folder.read(SPEC)
    return checksum(content) if content else None


def restore_paths(folder: Folder, launch: Launch) -> None:
    """For the holder of the lease. Nothing changes if the job never came as far as saving its spec."""
    manifest = None
    with contextlib.suppress(DamagedManifest):
        manifest = read_manifest(folder)
    if manifest is None or spec_checksum(folder) == launch.earlier_spec:
        return
    records = Records(folder)
    for score in records.scores_of(DATA.key):
        values = _restored(score.model_dump(), launch.copies)
        if values != score.model_dump():
            records.save_score(DATA.key, Score.model_validate(values))
    manifest = Manifest.model_validate(_restored(manifest.model_dump(), launch.copies))
    manifest.spec_checksum = checksum(launch.spec.encode())
    manifest.launch = ["submit", *launch.flags]
    write_manifest(folder, manifest)
    folder.write(SPEC, launch.spec.encode())


def _restored(node: Any, copies: Mapping[str, str]) -> Any:
    """The values, with each path into a copy on the machines replaced by the original's."""
    if isinstance(node, dict):
        return {_restored(key, copies): _restored(item, copies) for key, item in node.items()}
    if isinstance(node, list):
        return [_restored(item, copies) for item in node]
    if isinstance(node, str):
        for there, here in copies.items():
            node = node.replace(there, here.rstrip("/"))
    return node
