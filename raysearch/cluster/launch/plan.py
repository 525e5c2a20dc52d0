"""From a spec to a job that runs: the checks, then the machines, the inputs and the start."""

import contextlib
import json
import os
import posixpath
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from raysearch.cluster.launch.checks import inspect, is_mlflow_server
from raysearch.cluster.launch.client import Client
from raysearch.cluster.launch.fetch import RUN_OPTIONS, spec_checksum
from raysearch.cluster.launch.inputs import Bundle, SpecFiles
from raysearch.cluster.launch.record import LAUNCH_FILE, Launch, modules_digest
from raysearch.cluster.launch.remote.job import MLFLOW_DATABASE, Job, JobSettings, Way
from raysearch.cluster.launch.sites.base import Request
from raysearch.cluster.transfers import percent_notes, size
from raysearch.errors import FatalError, InputError
from raysearch.passwords import without_passwords
from raysearch.results.progress import Watcher
from raysearch.spec import Spec, code, dump_spec
from raysearch.spec.yaml_text import to_yaml
from raysearch.store.folder import Folder
from raysearch.store.lease import hold_lease
from raysearch.store.run import earlier_manifest

COMPLETE = ".complete"
ROOT = ("data", "root")


class LaunchPlan:
    """Making one checks everything, and starts and writes nothing."""

    def __init__(
        self, spec: Spec, folder: Folder, request: Request, earlier: Launch | None, watcher: Watcher
    ) -> None:
        way: Way = "hosts" if request.hosts else "slurm" if request.slurm else "cluster"
        launch = Launch(out=without_passwords(folder.location), way=way, spec=dump_spec(spec))
        launch.modules, launch.flags = modules_digest(spec), request.flags
        if earlier:
            launch.launch_id = earlier.launch_id
        self.client = Client(folder, launch, watcher)
        self._folder, self._launch, self._site, self._watcher = folder, launch, self.client.site, watcher
        self._max_hours, self._earlier_copies = request.max_hours, earlier.copies if earlier else {}
        earlier_manifest(folder)
        self._sources = code.collect(spec.functions, spec.code)
        self._spec = self._site.check(spec, request)
        self._files = SpecFiles(self._spec)
        self._check_paths_and_data()
        own = [each for each in self._files.bundles(folder.local) if not self._is_there(each)]
        if fixed := [bundle.path for bundle in own if not bundle.can_move]:
            raise InputError(
                f"{fixed[0]} names its images by absolute paths, which the machines lack. Make the paths "
                "start from its own folder."
            )
        self._bundles = {bundle: bundle.digest(watcher.note) for bundle in own if bundle.files}
        self._site.check_room({digest: each.size for each, digest in self._bundles.items()})

    def describe(self) -> None:
        for bundle in self._bundles:
            self._watcher.note(f"Would copy {_contents(bundle)}, unless the head has that already.")

    def start(self) -> None:
        """Start the job. If that fails, whatever it started is released."""
        launch, folder = self._launch, self._folder
        with contextlib.ExitStack() as on_failure:
            with hold_lease(folder):
                launch.earlier_spec = spec_checksum(folder)
                launch.save(folder)
                on_failure.callback(self._undo)
                self._site.bring_up(self._spec)
                launch.job = self._site.job_folder
                launch.is_shared = not folder.local or self._site.shares([str(folder.local / LAUNCH_FILE)])
                self._send_job(self._send_inputs())
                launch.stage = "started"
                launch.save(folder)
            self._site.start()
            on_failure.pop_all()

    def _undo(self) -> None:
        with contextlib.suppress(FatalError):  # The first error is the one that matters.
            self.client.stop()

    def _check_paths_and_data(self) -> None:
        """A path that this machine lacks is the machines' own, and the job checks it."""
        absent = {key: path for key, path in self._files.paths.items() if not os.path.exists(path)}
        for key, path in absent.items():
            if key != ROOT and not self._site.has(path):
                name = ".".join(map(str, key))
                raise InputError(f"{name}: {path} does not exist, here or on the machines.")
        if not absent:
            from raysearch.pipeline.plan import make_plan

            make_plan(self._spec, self._folder)

    def _is_there(self, bundle: Bundle) -> bool:
        if bundle.path == self._files.paths.get(ROOT) and self._launch.way != "slurm":
            return self._site.has(bundle.path)  # Published data is the same in every copy.
        return self._site.shares(bundle.sample)

    def _send_inputs(self) -> dict[Bundle, str]:
        """Returns the folder in which the nodes find each bundle."""
        site, head = self._site, self._site.head
        places = {bundle: f"{site.inputs_folder}/{digest}" for bundle, digest in self._bundles.items()}
        complete = inspect(head, paths=[place + COMPLETE for place in places.values()]).stamps
        for bundle, place in places.items():
            if complete[place + COMPLETE]:
                self._watcher.note(f"{bundle.path} is there already.")
            else:
                self._send_bundle(bundle, place)
        copies = {bundle: f"{site.inputs_path}/{digest}" for bundle, digest in self._bundles.items()}
        self._launch.copies = {copy: bundle.root for bundle, copy in copies.items()}
        return copies

    def _send_bundle(self, bundle: Bundle, place: str) -> None:
        """Files that the last launch sent, and that have not changed, are linked and not sent."""
        head = self._site.head
        self._watcher.note(f"Copying {_contents(bundle)} to {head.name or place}.")
        earlier = [
            posixpath.basename(copy) for copy, root in self._earlier_copies.items() if root == bundle.root
        ]
        head.run(["mkdir", "-p", "-m", "700", place])
        with tempfile.NamedTemporaryFile() as listing:
            listing.write(b"".join(b"./" + os.fsencode(name) + b"\0" for name in bundle.files))
            listing.flush()
            options = ["--copy-links", "--checksum", "--from0", f"--files-from={listing.name}"]
            options += [f"--link-dest=../{digest}" for digest in earlier[:20]]  # rsync takes no more.
            on_percent = percent_notes(self._watcher.note, f"Copying {bundle.path}")
            head.push(bundle.root, place, *options, on_percent=on_percent)
        head.run(["touch", place + COMPLETE])

    def _send_job(self, copies: dict[Bundle, str]) -> None:
        launch, head, job = self._launch, self._site.head, Job(self._launch.job)
        settings = JobSettings(
            launch.launch_id,
            launch.way,
            self.client.run_on_head,
            self._site.nodes,
            self._max_hours,
            data_folders=[copy for bundle, copy in copies.items() if bundle.is_data],
            model_folders=[
                copy for own, copy in copies.items() if not own.is_data and os.path.isdir(own.path)
            ],
        )
        files = {f"code/{name}": text for name, text in self._sources.items()}
        files |= {"orders.json": json.dumps(asdict(settings)), "spec.yaml": to_yaml(self._spec_there(copies))}
        head.run(["mkdir", "-p", "-m", "700", launch.job])
        with tempfile.TemporaryDirectory() as temporary:
            draft = Job(temporary)
            draft.state.mkdir()
            for name, text in files.items():
                Folder(draft.given).write(name, text.encode())
            options = ("--delete", "--ignore-times", "--exclude=/run")
            head.push(temporary, str(job.folder), *options, on_percent=lambda _: None)
        if not launch.is_shared:
            on_percent = percent_notes(self._watcher.note, "Copying the results so far")
            head.push(self._folder.location, settings.run, *RUN_OPTIONS, on_percent=on_percent)

    def _spec_there(self, copies: dict[Bundle, str]) -> Any:
        job = Job(self._launch.job)
        moves = {
            own.path: str(Path(copy, os.path.relpath(own.path, own.root))) for own, copy in copies.items()
        }
        values = self._files.moved(moves) | {
            "code": str(job.given / "code") if self._spec.functions else None
        }
        root = self._files.paths.get(ROOT)
        if root and root not in moves and not self._site.has(root):
            values["data"]["root"] = None  # The head downloads into its cache.
        if (mlflow := self._spec.tracking.mlflow) and not is_mlflow_server(mlflow):
            values["tracking"]["mlflow"] = f"sqlite:///{job.state / MLFLOW_DATABASE}"
            self._watcher.note(f"MLflow's database will come home as {self._folder}/{MLFLOW_DATABASE}.")
        return values


def _contents(bundle: Bundle) -> str:
    files = f"{len(bundle.files):,} files, " if len(bundle.files) > 1 else ""
    return f"{bundle.path} ({files}{size(bundle.size)})"
