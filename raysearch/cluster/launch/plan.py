"""From a spec to a job that runs: the checks, then the machines, the inputs and the start."""

import contextlib
import json
import os
import posixpath
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from raysearch.cluster.launch.bundle import Bundle
from raysearch.cluster.launch.checks import inspect, is_mlflow_server
from raysearch.cluster.launch.client import Client
from raysearch.cluster.launch.fetch import RUN_OPTIONS, spec_checksum
from raysearch.cluster.launch.inputs import SpecFiles
from raysearch.cluster.launch.record import LAUNCH_FILE, Launch, modules_digest
from raysearch.cluster.launch.remote.job import MLFLOW_DATABASE, SETTINGS_FILE, Job, JobSettings
from raysearch.cluster.launch.sites.base import Request
from raysearch.cluster.launch.weights import pretrained_weights
from raysearch.cluster.transfers import percent_notes
from raysearch.errors import FatalError, InputError
from raysearch.passwords import without_passwords
from raysearch.results.progress import Watcher
from raysearch.spec import Spec, code, dump_spec
from raysearch.spec.yaml_text import to_yaml
from raysearch.store.folder import Folder
from raysearch.store.lease import hold_lease
from raysearch.store.run import earlier_manifest

COMPLETE = ".complete"
"""The ending of an empty file beside each bundle that has arrived whole."""
DATA_ROOT = ("data", "root")
MOST_LINK_FOLDERS = 20
"""rsync takes no more."""


class LaunchPlan:
    """Making one checks everything. It starts nothing, and writes to neither the run nor the machines."""

    def __init__(
        self, spec: Spec, folder: Folder, request: Request, earlier: Launch | None, watcher: Watcher
    ) -> None:
        self._folder = folder
        self._watcher = watcher
        self._max_hours = request.max_hours
        self._earlier_copies = earlier.copies if earlier else {}
        self._launch = Launch(
            out=without_passwords(folder.location),
            way=request.way,
            flags=request.flags,
            spec=dump_spec(spec),
            modules=modules_digest(spec),
        )
        if earlier:
            self._launch.launch_id = earlier.launch_id
        self.client = Client(folder, self._launch, watcher)
        self._site = self.client.site

        earlier_manifest(folder)  # It refuses a folder that the search cannot go on in.
        self._sources = code.collect(spec.functions, spec.code)
        self._spec = self._site.check(spec, request)
        self._files = SpecFiles(self._spec)
        self._check_paths_and_data()
        self._weights = pretrained_weights(self._spec, watcher)
        self._digests = {bundle: bundle.digest(watcher.note) for bundle in self._bundles_to_send()}
        self._site.check_room({digest: bundle.size for bundle, digest in self._digests.items()})

    def describe(self) -> None:
        for bundle in self._digests:
            self._watcher.note(f"Would copy {bundle}, unless the head has that already.")

    def start(self) -> None:
        """Start the job. If that fails, whatever it started is released."""
        launch = self._launch
        folder = self._folder
        with contextlib.ExitStack() as on_failure:
            with hold_lease(folder):
                launch.earlier_spec = spec_checksum(folder)
                launch.save(folder)
                on_failure.callback(self._undo)
                self._site.bring_up(self._spec)
                launch.job = self._site.job_folder
                launch.is_shared = not folder.local or self._site.shares([str(folder.local / LAUNCH_FILE)])
                copies = self._send_inputs()
                self._send_job(copies)
                launch.stage = "started"
                launch.save(folder)
            self._site.start()
            on_failure.pop_all()
        launch.save(folder)  # Slurm has now said where the job went.

    def _undo(self) -> None:
        with contextlib.suppress(FatalError):  # The first error is the one that matters.
            self.client.stop()

    def _check_paths_and_data(self) -> None:
        """A path that this machine lacks is the machines' own, and the job checks it."""
        absent = {key: path for key, path in self._files.paths.items() if not os.path.exists(path)}
        for key, path in absent.items():
            if key != DATA_ROOT and not self._site.has(path):
                name = ".".join(map(str, key))
                raise InputError(f"{name}: {path} does not exist, here or on the machines.")
        if not absent:
            from raysearch.pipeline.plan import make_plan

            make_plan(self._spec, self._folder)

    def _bundles_to_send(self) -> list[Bundle]:
        bundles = []
        for bundle in (*self._files.bundles(self._folder.local), *self._weights.bundles.values()):
            if self._machines_have(bundle):
                continue
            if not bundle.can_move:
                raise InputError(
                    f"{bundle.path} names its images by absolute paths, which the machines lack. Make the "
                    "paths start from its own folder."
                )
            if bundle.files:
                bundles.append(bundle)
        return bundles

    def _machines_have(self, bundle: Bundle) -> bool:
        if bundle.path == self._files.paths.get(DATA_ROOT) and self._launch.way != "slurm":
            return self._site.has(bundle.path)  # Published data is the same in every copy.
        return self._site.shares(bundle.sample)

    def _send_inputs(self) -> dict[Bundle, str]:
        """Returns the folder in which the nodes find each bundle."""
        site = self._site
        targets = {bundle: f"{site.inputs_folder}/{digest}" for bundle, digest in self._digests.items()}
        stamps = inspect(site.head, paths=[target + COMPLETE for target in targets.values()]).stamps
        for bundle, target in targets.items():
            if stamps[target + COMPLETE]:
                self._watcher.note(f"{bundle.path} is there already.")
            else:
                self._send_bundle(bundle, target)
        copies = {bundle: f"{site.inputs_path}/{digest}" for bundle, digest in self._digests.items()}
        self._launch.copies = {copy: bundle.root for bundle, copy in copies.items()}
        return copies

    def _send_bundle(self, bundle: Bundle, target: str) -> None:
        """Files that the last launch sent, and that have not changed, are linked and not sent."""
        head = self._site.head
        self._watcher.note(f"Copying {bundle} to {head.name or target}.")
        earlier_copies = [copy for copy, root in self._earlier_copies.items() if root == bundle.root]
        head.run(["mkdir", "-p", "-m", "700", target])
        with tempfile.NamedTemporaryFile() as listing:
            listing.write(b"".join(b"./" + os.fsencode(name) + b"\0" for name in bundle.files))
            listing.flush()
            options = ["--copy-links", "--checksum", "--from0", f"--files-from={listing.name}"]
            for copy in earlier_copies[:MOST_LINK_FOLDERS]:
                options.append(f"--link-dest=../{posixpath.basename(copy)}")
            on_percent = percent_notes(self._watcher.note, f"Copying {bundle.path}")
            head.push(bundle.root, target, *options, on_percent=on_percent)
        head.run(["touch", target + COMPLETE])

    def _send_job(self, copies: dict[Bundle, str]) -> None:
        """The job folder, with the run so far unless the head sees that itself."""
        head = self._site.head
        files = {f"code/{name}": text for name, text in self._sources.items()}
        files[SETTINGS_FILE] = json.dumps(asdict(self._job_settings(copies)))
        files["spec.yaml"] = to_yaml(self._spec_on_head(copies))
        head.run(["mkdir", "-p", "-m", "700", self._launch.job])
        with tempfile.TemporaryDirectory() as temporary:
            draft = Job(temporary)
            draft.state.mkdir()
            for name, text in files.items():
                Folder(draft.given).write(name, text.encode())
            options = ("--delete", "--ignore-times", "--exclude=/run")
            head.push(temporary, self._launch.job, *options, on_percent=lambda _: None)
        if not self._launch.is_shared:
            on_percent = percent_notes(self._watcher.note, "Copying the results so far")
            head.push(self._folder.location, self.client.run_on_head, *RUN_OPTIONS, on_percent=on_percent)

    def _job_settings(self, copies: dict[Bundle, str]) -> JobSettings:
        data_folders = []
        model_folders = []
        for bundle, copy in copies.items():
            if bundle.kind == "data":
                data_folders.append(copy)
            elif os.path.isdir(bundle.path):  # A single file of weights travels inside the run.
                model_folders.append(copy)
        caches = {name: copies.get(bundle, bundle.root) for name, bundle in self._weights.bundles.items()}
        return JobSettings(
            launch_id=self._launch.launch_id,
            way=self._launch.way,
            run=self.client.run_on_head,
            nodes=self._site.nodes,
            max_hours=self._max_hours,
            data_folders=data_folders,
            model_folders=model_folders,
            weight_caches=caches,
            is_offline=self._weights.is_complete,
            gpu_ids=self._site.gpu_ids.get(str(self._site.head)),
        )

    def _spec_on_head(self, copies: dict[Bundle, str]) -> Any:
        job = Job(self._launch.job)
        moves = {}
        for bundle, copy in copies.items():
            moves[bundle.path] = str(Path(copy, os.path.relpath(bundle.path, bundle.root)))
        values = self._files.moved(moves)
        values["code"] = str(job.given / "code") if self._spec.functions else None

        data_root = self._files.paths.get(DATA_ROOT)
        if data_root and data_root not in moves and not self._site.has(data_root):
            values["data"]["root"] = None  # The head downloads into its cache.
        mlflow = self._spec.tracking.mlflow
        if mlflow and not is_mlflow_server(mlflow):
            values["tracking"]["mlflow"] = f"sqlite:///{job.state / MLFLOW_DATABASE}"
            self._watcher.note(f"MLflow's database will come home as {self._folder}/{MLFLOW_DATABASE}.")
        return values
