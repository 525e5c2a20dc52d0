"""What is asked of Slurm, and how a job is found. test_lab.py has its real commands, not these stand-ins."""

import json
import os

import pytest

from raysearch.cluster.launch.record import Launch, last_launch
from raysearch.cluster.launch.sites.base import Request
from raysearch.cluster.launch.sites.sbatch_options import memory_option, sbatch_defaults
from raysearch.cluster.launch.sites.slurm import Slurm
from raysearch.results.progress import Watcher
from raysearch.spec import load_spec
from raysearch.store.folder import Folder
from tests.support import TINY


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """Installs commands from shell scripts."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def install(**scripts):
        for name, script in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)

    install(sbatch="cat > /dev/null; echo 77", squeue="", scancel='echo "$*" >> cancelled')
    return install


def site_of(tmp_path, **settings):
    (tmp_path / "job" / "state").mkdir(parents=True)
    return Slurm(Launch(out=str(tmp_path / "run"), way="slurm", job="job", **settings), Watcher())


def test_slurm_is_asked_for_a_trials_share_unless_the_user_asks_otherwise(monkeypatch):
    spec = load_spec(TINY, ["resources={cpu: 4, gpu: 1}", "train.devices=4"])
    asked = sbatch_defaults(spec, Request(nodes=2, max_hours=1.5, sbatch_options=["--comment=my-GPUs"]))
    assert {"--nodes=2", "--cpus-per-task=8", "--gpus-per-node=2", "--time=95", "--requeue"} <= set(asked)
    for given in ("--gres=gpu:a100:4", "--gpus=8", "-G8"):
        assert "gpu" not in " ".join(sbatch_defaults(spec, Request(sbatch_options=[given])))
    monkeypatch.setenv("SBATCH_GRES", "gpu:4")
    assert "gpu" not in " ".join(sbatch_defaults(spec, Request()))


@pytest.mark.parametrize(
    ("resources", "options", "expected"),
    [
        ("{cpu: auto, gpu: auto}", [], "--mem=8G"),
        ("{cpu: 4, gpu: 1}", [], "--mem=12G"),
        ("{cpu: 4, gpu: 1}", ["--gpus=8"], "--mem=36G"),
        ("{cpu: 4, gpu: 1}", ["--gpus-per-node", "a100:8"], "--mem=68G"),
        ("{cpu: 1, gpu: 0.5}", ["--gres=gpu:2,tmp:100"], "--mem=36G"),
        ("{cpu: 2, gpu: 0}", ["-c4"], "--mem=12G"),
        ("{cpu: 4, gpu: 1}", ["--mem-per-cpu=2G"], None),
        ("{cpu: 4, gpu: 1}", ["--mem", "0"], None),
        ("{cpu: auto, gpu: auto}", ["--exclusive", "-p", "big"], None),
        ("{cpu: auto, gpu: auto}", ["--exclusive=user"], "--mem=8G"),
    ],
)
def test_memory_is_asked_for_the_trials_of_one_of_two_nodes(resources, options, expected):
    spec = load_spec(TINY, [f"resources={resources}", "seeds=[0, 1, 2]"])
    assert memory_option(spec, Request(nodes=2, sbatch_options=options)) == expected


def test_whole_nodes_from_the_environment_get_no_limit_on_memory(monkeypatch):
    monkeypatch.setenv("SBATCH_EXCLUSIVE", "exclusive")
    assert memory_option(load_spec(TINY), Request()) is None


def test_memory_that_slurm_refuses_is_left_to_its_default(slurm, tmp_path):
    slurm(sbatch='cat > /dev/null; case "$*" in *--mem=*) exit 1;; esac; echo "$*" > asked')
    site = site_of(tmp_path)
    site.check(load_spec(TINY), Request(slurm=True))
    site.start()
    assert "--parsable" in (tmp_path / "asked").read_text()


def test_a_job_on_another_cluster_is_found_and_cancelled_there(slurm, tmp_path):
    slurm(
        sbatch='cat > /dev/null; echo "77;b"',
        squeue='case " $* " in *" --clusters=b "*) echo "CLUSTER: b"; echo "PENDING|Priority";; esac',
    )
    site = site_of(tmp_path, flags=["--slurm", "--", "--clusters=a,b"])
    site.start()
    assert site.state().running
    site.stop()
    assert (tmp_path / "cancelled").read_text().split()[0] == "--clusters=b"


def test_a_record_without_the_jobs_cluster_goes_by_the_users_options(slurm, tmp_path):
    slurm(squeue='case " $* " in *" --clusters=a,b "*) echo "PENDING|Priority"; echo "CLUSTER: b";; esac')
    launch = site_of(tmp_path, flags=["--slurm", "--nodes", "1", "--", "-M", "a,b"]).launch
    launch.save(Folder(launch.out))
    first_fields = launch.model_dump(exclude={"launcher_key", "head_id", "slurm_cluster"})
    (launch.folder / "launch.json").write_text(json.dumps(first_fields))
    site = Slurm(last_launch(Folder(launch.out)), Watcher())
    assert site.state().running
    site.stop()
    cancelled = [line.split()[0] for line in (tmp_path / "cancelled").read_text().splitlines()]
    assert cancelled == ["--clusters=a", "--clusters=b"]


@pytest.mark.parametrize(
    "squeue",
    [
        'case " $* " in *" --all "*) echo "RUNNING|None";; esac',
        '[ "$SQUEUE_PARTITION" ] || echo "RUNNING|None"',
        'echo "RUNNING|None"; echo "REVOKED|None"',
    ],
    ids=["hidden partition", "the user's filter", "federation"],
)
def test_a_running_job_is_not_taken_for_dead(slurm, tmp_path, monkeypatch, squeue):
    monkeypatch.setenv("SQUEUE_PARTITION", "another")
    slurm(squeue=squeue)
    assert site_of(tmp_path).state().running
