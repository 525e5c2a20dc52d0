"""The files that make a folder a run: its manifest and its spec."""

import contextlib
import json
import os
from collections.abc import Iterable

from raysearch.errors import InputError
from raysearch.spec import Spec, dump_spec, load_spec
from raysearch.spec.document import parse
from raysearch.store.atomic import PARTIAL
from raysearch.store.folder import Folder
from raysearch.store.inputs import INPUTS, missing_files, with_kept_files
from raysearch.store.lease import LEASE, read_lease
from raysearch.store.manifest import Manifest
from raysearch.store.ray_log import LOG
from raysearch.store.record_store import Records
from raysearch.store.seals import checksum, seal
from raysearch.upgrade import Edition, check_goes_on, current_edition, earliest_edition, upgrade_manifest

MANIFEST = "manifest.json"
SPEC = "spec.yaml"
PLAN = "plan.yaml"
SPLITS = {"train", "validation", "test"}
NOBODYS_FILES = {LOG, INPUTS, "probes", "launch.json", "lost+found", ".DS_Store", "Thumbs.db", "desktop.ini"}
"""What a run that was refused, or the operating system, leaves in a folder that is still as good as empty."""


class DamagedManifest(InputError):
    """`run` writes a new one; every other command needs it."""

    def __init__(self, folder: Folder) -> None:
        super().__init__(f"{folder}/{MANIFEST} is damaged. `raysearch run SPEC` writes it again.")


def read_manifest(folder: Folder) -> Manifest | None:
    """None if the folder has none. Raises `InputError` if it is damaged, or from a later version."""
    try:
        content = folder.read(MANIFEST)
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error}") from None
    if content is None:
        return None
    try:
        values = json.loads(content)
        sealed = values.pop("sha256", None)
        manifest = Manifest.model_validate(upgrade_manifest(values, f"{folder}/{MANIFEST}"))
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError):
        raise DamagedManifest(folder) from None
    is_intact = sealed == seal(values) or (sealed is None and not manifest.contents.has_sealed_manifest)
    has_every_split = manifest.data.sizes.keys() == manifest.data.fingerprints.keys() == SPLITS
    if not is_intact or not has_every_split:
        raise DamagedManifest(folder)
    return manifest


def write_manifest(folder: Folder, manifest: Manifest) -> None:
    values = json.loads(manifest.model_dump_json())
    sealed = values | {"sha256": seal(values)}
    folder.write(MANIFEST, json.dumps(sealed, indent=2, ensure_ascii=False).encode())


def open_run(folder: Folder, overrides: Iterable[str] = ()) -> tuple[Spec, Manifest]:
    """A saved run's spec, with any `--set` assignments, and its manifest."""
    manifest = read_manifest(folder)
    content = folder.read(SPEC) if manifest else None
    if not manifest or not content:
        raise InputError(f"{folder} is not a run folder: it needs {MANIFEST} and {SPEC}.")
    again = "`raysearch run SPEC` writes it again"
    try:
        values = parse(content, SPEC) or {}
        spec = load_spec(values, defaults=manifest.defaults)
    except (InputError, TypeError) as error:
        raise InputError(f"{folder}/{SPEC} is damaged ({error}). {again}.") from None
    if unknown := {*spec.functions, *spec.finished_models} - {*manifest.code, *manifest.references}:
        raise InputError(f"{folder}/{SPEC} names `{min(unknown)}`, which {MANIFEST} lacks. {again}.")

    missing = missing_files(spec)
    overrides = list(overrides)
    if overrides:
        spec = load_spec(values, overrides, defaults=manifest.defaults)
    spec = with_kept_files(folder, spec, manifest, missing)
    if spec.code and not os.path.isdir(spec.code):  # The project moved, or this was a job. Digests guard it.
        spec = spec.model_copy(update={"code": os.getcwd()})
    return spec, manifest


def write_run(folder: Folder, spec: Spec, manifest: Manifest) -> None:
    content = dump_spec(spec).encode()
    manifest.spec_checksum = checksum(content)
    write_manifest(folder, manifest)
    folder.write(SPEC, content)


def spec_was_changed(folder: Folder, manifest: Manifest) -> bool:
    """Whether `spec.yaml` was edited or damaged after a run wrote it."""
    return manifest.spec_checksum not in (None, checksum(folder.read(SPEC) or b""))


def saved_edition(folder: Folder, spec: Spec) -> Edition | None:
    """That of the run which `spec` would go on with here, or today's if it would start one.

    None if the folder is too damaged to tell.
    """
    try:
        manifest = read_manifest(folder)
    except InputError:  # The run itself says what is wrong with the folder.
        return None
    if manifest is None:
        return None if Records(folder).exist() else current_edition()
    try:
        saved, _ = open_run(folder)
    except InputError:
        return earliest_edition(manifest.defaults)
    if saved.is_audit != spec.is_audit:
        return current_edition()
    if spec_was_changed(folder, manifest):
        return earliest_edition(manifest.defaults)
    return Edition(manifest.defaults, saved.data.rules)


def check_edition(spec: Spec, folder: Folder) -> None:
    """Refuse a spec that would start a run in this folder as an earlier version did."""
    if spec.edition == current_edition():
        return
    saved = saved_edition(folder, spec)
    if saved is None:
        return
    if spec.splits_as_a_given_run:
        saved = Edition(saved.defaults, spec.data.rules)
    check_goes_on(spec.edition, saved, str(folder))


def earlier_manifest(folder: Folder) -> Manifest | None:
    """For a run about to start here. Refuses a folder that holds anything but a run."""
    with contextlib.suppress(DamagedManifest):
        manifest = read_manifest(folder)
        if manifest:
            return manifest
    names = {name for name in folder.names() - NOBODYS_FILES if not name.endswith(PARTIAL)}
    if read_lease(folder):
        names.discard(LEASE)
    if names and not Records(folder).exist():
        raise InputError(
            f"{folder} is not a run folder, and is not empty: it holds {min(names)}. Choose another --out."
        )
    return None
