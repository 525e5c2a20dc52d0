"""What the tests of whole runs share."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest

from raysearch.cluster.session import environment, private_environment
from raysearch.results.run_state import RunState
from raysearch.results.tables import table_schemas
from raysearch.spec import load_spec
from raysearch.spec.revisions import current_revisions
from raysearch.store.folder import Folder
from raysearch.store.layout import WEIGHTS, trial_file
from raysearch.store.manifest import CorruptionFacts, DataFacts, Manifest
from raysearch.store.records import TrialRecord, pack
from raysearch.store.seals import checksum

ROOT = Path(__file__).resolve().parents[1]
FORMAT_1 = ROOT / "tests" / "fixtures" / "format-1"
COMMAND = [sys.executable, "-m", "raysearch"]
PATIENCE = 240
"""Seconds after which a test is taken to hang."""

TINY = {
    "name": "tiny",
    "data": {"source": "digits", "validation": 100, "train_limit": 256, "test_limit": 60},
    "train": {"epochs": 3, "batch_size": 32, "lr": 0.05, "flip": False, "precision": "float32"},
    "families": {"noise": {"augment": [{"patch_gaussian": {"width": [3, 6], "sigma": 0.5}}]}},
    "search": {"confirm": False},
    "selection": {"min_clean_accuracy": "baseline - 20%", "sigmas": [0.2, 0.5]},
    "final": {"corruptions": None, "attacks": []},
    "resources": {"cpu": 1, "gpu": 0},
}


def slow_cases(*values):
    """Values of a test's parameter that `make test` leaves to `make test-all`."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


@contextlib.contextmanager
def loopback_cluster(**head):
    """A real Ray that contacts nothing. Its `HOME` is a folder of its own."""
    from ray.cluster_utils import Cluster

    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with (
        tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as folder,
        environment(private_environment(Path(folder)) | {"PATH": path, "RAY_TMPDIR": folder}),
    ):
        cluster = Cluster(initialize_head=True, head_node_args={"include_dashboard": False} | head)
        try:
            yield cluster
        finally:
            cluster.shutdown()


def isolated():
    """A command prefix that leaves only loopback, so that even a failure here reaches nothing."""
    prefix = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not all(map(shutil.which, ("unshare", "ip"))) or subprocess.run([*prefix, "true"]).returncode:
        return []
    return prefix


def wait_for(condition, unless=lambda: None):
    """Poll until `condition` gives something true. `unless` may give a reason to stop waiting."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert not (reason := unless()) or condition(), reason
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.1)
    return result


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def stamps(folder, pattern="**/*"):
    """When each file was written."""
    files = (path for path in Path(folder).glob(pattern) if path.is_file())
    return {str(path.relative_to(folder)): path.stat().st_mtime_ns for path in files}


def assert_same_tables(results, expected):
    for name in table_schemas():
        ours, theirs = (
            getattr(each, name).drop(
                columns=["seconds", "train_seconds", "node", "latency_ms"], errors="ignore"
            )
            for each in (results, expected)
        )
        pd.testing.assert_frame_equal(ours, theirs, check_exact=True, obj=name)


def new_state(folder, spec=TINY, overrides=()):
    """The state of a run in `folder`, on made-up data of 100 images a split. Nothing is trained."""
    splits = ("train", "validation", "test")
    data = DataFacts(
        name="made-up",
        classes=["a", "b"],
        shape=(1, 8, 8),
        mean=[0.5],
        std=[0.25],
        sizes=dict.fromkeys(splits, 100),
        fingerprints={split: split for split in splits},
    )
    corruptions = CorruptionFacts(source="generated", fingerprint="test", images=100)
    manifest = Manifest(updated="", versions={}, data=data, corruptions=corruptions)
    manifest.revisions = current_revisions()
    return RunState(load_spec(spec, overrides), manifest, Folder(folder))


def complete(state, trial, clean=90, noisy=50):
    """Record a trial as trained, with this many of its 100 images right."""
    weights = trial.trial_id.encode()
    state.folder.write(trial_file(trial.trial_id, WEIGHTS), weights)
    record = TrialRecord.of(trial, status="completed", weights=checksum(weights), weights_bytes=len(weights))
    state.records.save_trial(record)
    (gaussian,) = state.plan.for_selection
    right = {"": clean} | dict.fromkeys(map(str, gaussian.sigmas), noisy)
    bits = {condition: pack([image < count for image in range(100)]) for condition, count in right.items()}
    details = {"top_class_share": dict.fromkeys(right, 0.5)}
    state.records.save_score(record.weights, gaussian.score({"total": 100, "bits": bits, "details": details}))
