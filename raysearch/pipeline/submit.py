"""Handing a run over to a cluster."""

import contextlib
import shlex
from pathlib import Path

from raysearch.cluster.submit import Submission, launched
from raysearch.errors import InputError
from raysearch.passwords import without_passwords
from raysearch.spec import Spec, code


def submit_job(spec: Spec, out: str, cluster: Path | None, address: str | None, *, detach: bool) -> int:
    """Returns the job's exit code, or 0 once it is submitted if `detach`."""
    if (cluster is None) == (address is None):
        raise InputError("Give either --cluster cluster.yaml or --address URL.")
    if address and not address.startswith(("http://", "https://")):
        raise InputError(f"--address {address}: give the job server's URL, such as http://127.0.0.1:8265.")
    if cluster and "://" not in out:
        raise InputError(
            "A launched cluster's disks vanish with it. Give --out a URI, such as s3://bucket/run."
        )
    if cluster and spec.resources.gpu == "auto":
        raise InputError(
            "A launched cluster scales itself, so set `resources.gpu`, as in --set resources.gpu=1."
        )
    code.collect(spec.functions, spec.code)
    with launched(cluster) if cluster else contextlib.nullcontext(address or "") as url:
        job = Submission(url, spec, out)
        print(f"Submitted job {job.job_id}. It goes on if this terminal closes.")
        print(f"See how far it is with: raysearch status {shlex.quote(without_passwords(out))}", flush=True)
        return 0 if detach else job.follow(lambda text: print(without_passwords(text), end="", flush=True))
