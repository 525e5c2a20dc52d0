"""Running a search as a job of a Ray that is running already."""

import asyncio
import os
import shlex
import sys
import tempfile
import time
from collections.abc import Callable, Container
from pathlib import Path
from typing import Any

from raysearch.cluster.session import ALWAYS, environment
from raysearch.errors import InputError, first_line
from raysearch.passwords import without_passwords
from raysearch.spec import Spec, code, dump_spec
from raysearch.store.folder import Folder
from raysearch.store.inputs import file_digests, keep_files
from raysearch.store.model_files import beside, read_companions, read_model_file
from raysearch.store.run import earlier_manifest

JOB_BYTES = 80 * 2**20
"""A Ray Job carries at most 100 MiB. Weights beyond this go through the run folder."""


def submit_job(spec: Spec, out: str, address: str, *, detach: bool) -> int:
    """Returns the job's exit code, or 0 once it is submitted if `detach`."""
    if not address.startswith(("http://", "https://")):
        raise InputError(f"--address {address}: give the job server's URL, such as http://127.0.0.1:8265.")
    code.collect(spec.functions, spec.code)
    job = Submission(address, spec, out)
    status = f"raysearch status {shlex.quote(without_passwords(out))}"
    print(f"Submitted job {job.job_id}. It goes on if this terminal closes.")
    print(f"See how far it is with: {status}", flush=True)
    if detach:
        return 0
    try:
        return job.follow(lambda text: print(without_passwords(text), end="", flush=True))
    except (OSError, RuntimeError) as error:
        print(without_passwords(f"Lost the connection to {address}: {first_line(error)}"), file=sys.stderr)
        print(f"The job goes on. See how far it is with: {status}", file=sys.stderr)
        return 1


def pack_job(spec: Spec, folder: Path, kept: Container[str | None] = ()) -> None:
    """Write the job's working folder: the spec, the user's modules, and the models' files but for `kept`."""
    for name, text in code.collect(spec.functions, spec.code).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    paths = {}
    for index, (name, model) in enumerate(spec.finished_models.items()):
        if model.path and model.path not in kept:
            paths[name] = f"{index}-{Path(model.path).name}"
            (folder / paths[name]).write_bytes(read_model_file(model))
            for suffix, content in read_companions(model.path).items():
                (folder / beside(paths[name], suffix)).write_bytes(content)
    portable = spec.with_paths(paths).model_copy(update={"code": None})
    (folder / "spec.yaml").write_text(dump_spec(portable, with_passwords=True), encoding="utf-8")


def send_large_files(spec: Spec, out: str) -> tuple[Spec, list[str | None]]:
    """Copy files that a job cannot carry into the run folder. Returns the spec for that, and their paths."""
    models_with_files = [model for model in spec.finished_models.values() if model.path]
    if sum(len(read_model_file(model)) for model in models_with_files) <= JOB_BYTES:
        return spec, []
    folder = Folder(out)
    earlier_manifest(folder)  # It refuses a folder that the search cannot go on in.
    spec = keep_files(folder, spec, file_digests(spec))
    return spec, [model.path for model in spec.finished_models.values()]


class Submission:
    """A search that has been handed to a Ray job server."""

    def __init__(self, address: str, spec: Spec, out: str) -> None:
        with environment(ALWAYS), tempfile.TemporaryDirectory() as folder:
            from ray.exceptions import AuthenticationError
            from ray.job_submission import JobSubmissionClient

            for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):  # These would override `address`.
                os.environ.pop(name, None)
            spec, kept = send_large_files(spec, out)
            pack_job(spec, Path(folder), kept)
            command = shlex.join(
                ["python", "-m", "raysearch", "run", "spec.yaml", "--out", out, "--address", "auto"]
            )
            try:
                self._client = JobSubmissionClient(address)
                self.job_id: str = self._client.submit_job(
                    entrypoint=command, runtime_env={"working_dir": folder}
                )
            except (OSError, RuntimeError, ValueError, AuthenticationError) as error:
                raise InputError(
                    f"Cannot submit to {address}: {' '.join(str(error).split())[:400]}"
                ) from None

    def follow(self, write: Callable[[str], Any]) -> int:
        """Pass the job's log on until it ends. Returns its exit code."""

        async def relay() -> None:
            async for text in self._client.tail_job_logs(self.job_id):
                write(text)

        asyncio.run(relay())
        while not (job := self._client.get_job_info(self.job_id)).status.is_terminal():
            time.sleep(1)
        if job.driver_exit_code is None:
            write(f"{job.message}\n")
        if job.status.value == "SUCCEEDED":
            return 0
        if job.status.value == "STOPPED":
            return 130
        return max(int(job.driver_exit_code or 1), 1)  # A signal gives a negative code.
