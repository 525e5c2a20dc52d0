import os
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import numpy as np
import pytest

from raysearch.cluster.session import ALWAYS, PRIVATE, environment

pytest.register_assert_rewrite("tests.support")


def pytest_configure(config):
    """No test reads the user's cache or cluster, and nothing that it starts may leave this machine."""
    cache = tempfile.TemporaryDirectory(prefix="raysearch-cache")
    config.add_cleanup(cache.cleanup)
    for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "RAY_AUTH_TOKEN_PATH", "AWS_PROFILE"):
        os.environ.pop(name, None)
    os.environ.update(
        ALWAYS | PRIVATE,
        OMP_NUM_THREADS="1",
        RAY_worker_niceness="0",
        RAY_AUTH_TOKEN="test-token",
        RAYSEARCH_CACHE=cache.name,
        RAYSEARCH_MIRROR="http://127.0.0.1:9",
        AWS_ENDPOINT_URL="http://127.0.0.1:9",
        AWS_REGION="us-east-1",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_ACCESS_KEY_ID="test",
        AWS_SECRET_ACCESS_KEY="test",
        AWS_EC2_METADATA_DISABLED="true",
        MLFLOW_DISABLE_TELEMETRY="true",
        ORT_DISABLE_TELEMETRY="1",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """With several processes, one takes all the tests that start Ray, so only one Ray runs at a time.

    Those and the other whole runs are handed out first, so that short tests fill the time at the end.
    """

    def starts_ray(item):
        return bool({"connected", "module_lab", "in_process"} & set(item.fixturenames))

    def is_whole_run(item):
        return item.path.parent.name in ("api", "pipeline", "report")

    items.sort(key=lambda item: (not starts_ray(item), not is_whole_run(item)))
    for item in items:
        item.add_marker(pytest.mark.xdist_group("ray" if starts_ray(item) else str(item.path)))


@pytest.fixture(autouse=True)
def no_pause_for_rivals(monkeypatch):
    """A driver in this process has no rival that starts with it. Those in other processes still wait."""
    monkeypatch.setattr("raysearch.store.lease.SETTLE_SECONDS", 0)


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def in_project(tmp_path, monkeypatch):
    """The current folder is a new one, with the module that the searches of `tests.project` need."""
    from tests.project import NETS

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("plain_nets.py").write_text(NETS)


@pytest.fixture(scope="session")
def reference_data():
    """Gives the path of a part of the reference data, or skips the test. CONTRIBUTING.md lists the parts."""
    beside_the_checkout = Path(__file__).resolve().parents[2] / "shared"
    folder = Path(os.environ.get("RAYSEARCH_REFERENCE_DATA", beside_the_checkout)).absolute()

    def find(part):
        if not (folder / part).exists():
            pytest.skip(f"needs {part} in the folder that RAYSEARCH_REFERENCE_DATA names (tried {folder})")
        return folder / part

    return find


@pytest.fixture(scope="module")
def connected():
    """This process, joined to a real Ray on loopback. Runs share it, and are spared its start."""
    import ray

    from tests.support import loopback_cluster

    with loopback_cluster(num_cpus=2) as cluster:
        ray.init(address=cluster.address, configure_logging=False, log_to_driver=False)
        try:
            yield
        finally:
            ray.shutdown()


@pytest.fixture(scope="module")
def s3():
    """A bucket of an S3 server on loopback."""
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    urllib.request.urlopen(urllib.request.Request(f"{url}/bucket", method="PUT")).close()
    with environment({"AWS_ENDPOINT_URL": url}):
        yield "s3://bucket"
    server.stop()


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command line in this process."""
    from raysearch.cli import main

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["raysearch", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return subprocess.CompletedProcess(arguments, stop.value.code, *capsys.readouterr())

    return call
