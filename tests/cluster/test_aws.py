"""What can be checked of a launch on AWS without AWS: with Ray's scheduler, and moto's EC2 on loopback.

Ray's launcher itself runs against moto in test_lab.py.
"""

import json
import os
import re
import subprocess
import sys
from functools import partial
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import pytest

from raysearch import InputError
from raysearch.cluster.launch.record import Launch
from raysearch.cluster.launch.remote import release
from raysearch.cluster.launch.remote.job import JobSettings
from raysearch.cluster.launch.sites import aws, cluster_file, cluster_setup
from raysearch.cluster.launch.sites.cluster import Cluster
from raysearch.errors import FatalError
from raysearch.results.progress import Watcher
from raysearch.spec import load_spec
from tests.support import ROOT, TINY

FILE = ROOT / "cluster.yaml"


def fitted(*overrides):
    given = cluster_file.read_cluster_file(FILE)
    spec = cluster_file.with_gpu_setting(
        load_spec(TINY, ["resources={cpu: auto, gpu: auto}", *overrides]), given
    )
    return cluster_file.fitted(given, spec, "0123456789")


def launched_for(config, requests):
    from ray.autoscaler._private import resource_demand_scheduler as scheduler
    from ray.autoscaler._private.node_provider_availability_tracker import NodeAvailabilitySummary

    scorer = partial(
        scheduler._default_utilization_scorer, node_availability_summary=NodeAvailabilitySummary({})
    )
    kinds, most = config["available_node_types"], config["max_workers"]
    return dict(scheduler.get_nodes_for(kinds, {"head": 1}, "head", most, requests, scorer)[0])


def test_a_one_gpu_search_never_starts_the_eight_gpu_machine():
    waiting = [{"CPU": 8, "GPU": 1}] * 200
    assert "gpu8" in launched_for(cluster_file.read_cluster_file(FILE), waiting)
    assert launched_for(fitted(), waiting) == {"gpu": 8}
    assert launched_for(fitted("train.devices=8"), waiting) == {"gpu8": 2}
    assert launched_for(fitted("resources.cpu=24"), [{"CPU": 24, "GPU": 1}]) == {"gpu8": 1}
    with pytest.raises(InputError, match="no node type can give"):
        fitted("resources.cpu=500")


def test_a_dry_run_says_the_most_machines_and_their_cost(cli, tmp_path):
    (spec := tmp_path / "space.yaml").write_text(json.dumps(TINY | {"resources": {}}))
    done = cli("submit", spec, "--cluster", FILE, "--out", tmp_path / "run", "--dry-run")
    assert done.returncode == 0 and not (tmp_path / "run").exists()
    assert re.search(r"at most 9.* m6i\.xlarge.* 8 × g5\.2xlarge \(spot\)", done.stdout)
    assert f"at most ${0.192 + 8 * 1.212:.2f} an hour" in done.stdout
    done = cli("submit", spec, "--cluster", FILE, "--dry-run", "--set", "data.source=/mnt/photos")
    assert done.returncode == 2 and "/mnt/photos does not exist" in done.stderr


def test_a_head_that_would_lose_the_results_is_refused(cli, tmp_path):
    (spec := tmp_path / "space.yaml").write_text(json.dumps(TINY))
    (file := tmp_path / "cluster.yaml").write_text(FILE.read_text() + "docker: {image: x, container_name: x}")
    done = cli("submit", spec, "--cluster", file, "--out", tmp_path / "run", "--dry-run")
    assert done.returncode == 2 and "s3://bucket/run" in done.stderr


def test_the_nodes_get_this_raysearch_and_the_extras_that_the_spec_needs(tmp_path):
    config = fitted("model={transformers: someone/net}", "tracking.tensorboard=true")
    (tmp_path / "fitted.yaml").write_text(json.dumps(config))
    assert cluster_file.read_cluster_file(tmp_path / "fitted.yaml") == config, "it fits Ray's schema"
    assert list(config["file_mounts"].values()) == [str(ROOT / "raysearch")]
    everywhere, on_head = (" ".join(config[key]) for key in ("setup_commands", "head_setup_commands"))
    assert f"ray[default,tune]=={version('ray')}" in everywhere.replace("tune,default", "default,tune")
    assert re.search(r" torch==[\d.]+ .* transformers==", everywhere) and "tensorboardX" not in everywhere
    assert "tensorboardX==" in on_head and "boto3==" in on_head


def test_the_nodes_get_this_machines_python(monkeypatch):
    newer = SimpleNamespace(version_info=SimpleNamespace(major=3, minor=99))
    monkeypatch.setattr(cluster_setup, "sys", newer)
    commands = fitted()["setup_commands"]
    (making_python,) = [command for command in commands if "uv venv" in command]
    assert making_python.startswith("export RAYSEARCH_PYTHON=3.99; ")
    assert "--python $RAYSEARCH_PYTHON" in making_python and cluster_setup.python_check("3.99") in commands

    variables = {"PATH": str(Path(sys.executable).parent)}
    for wanted, code in ((f"3.{sys.version_info.minor}", 0), ("3.99", 1)):
        check = cluster_setup.python_check(wanted)
        assert subprocess.run(check, shell=True, env=variables, capture_output=True).returncode == code

    fixed = cluster_file.read_cluster_file(FILE) | {"setup_commands": ["uv venv --python 3.11 ~/venv"]}
    with pytest.raises(InputError, match="RAYSEARCH_PYTHON"):
        cluster_file.fitted(fixed, load_spec(TINY, ["resources.gpu=1"]), "0123456789")


def test_a_private_key_without_its_name_is_refused_before_anything_starts(tmp_path):
    config = cluster_file.read_cluster_file(FILE)
    config["auth"]["ssh_private_key"] = "~/.ssh/mine.pem"
    (tmp_path / "cluster.yaml").write_text(json.dumps(config))
    with pytest.raises(InputError, match="KeyName"):
        cluster_file.read_cluster_file(tmp_path / "cluster.yaml")


def test_a_clean_up_that_cannot_reach_aws_says_what_may_be_left(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with pytest.raises(FatalError, match="ray-cluster-name=raysearch-0123456789"):
        aws.clean_up(fitted(), print, keep_stopped=True)


def test_the_autoscalers_reason_is_passed_on():
    from ray.autoscaler.v2.schema import ClusterStatus, LaunchRequest

    from raysearch.cluster.probe import failure_sentence

    failed = partial(LaunchRequest, "g5.2xlarge", "gpu", 1, LaunchRequest.Status.FAILED)
    status = ClusterStatus(
        failed_launches=[failed(2, details="MaxSpotInstanceCountExceeded"), failed(1, details="old")]
    )
    assert re.search("`gpu`.*MaxSpotInstanceCountExceeded", failure_sentence(status))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "head"), [("/home/ubuntu/run", "stopped"), ("s3://bucket/run", "terminated")]
)
def test_the_head_releases_every_machine_and_keeps_the_only_copy(s3, tmp_path, monkeypatch, run, head):
    import boto3

    assert os.environ["AWS_ENDPOINT_URL"].startswith("http://127.0.0.1:")
    config = fitted() | {"cluster_name": f"test-{head}"}
    config["auth"]["ssh_private_key"] = "unused"
    ec2 = boto3.resource("ec2", region_name=config["provider"]["region"])

    def machine(cluster, kind):
        tags = [{"Key": "ray-cluster-name", "Value": cluster}, {"Key": "ray-node-type", "Value": kind}]
        tagged = [{"ResourceType": "instance", "Tags": tags}]
        return ec2.create_instances(ImageId="ami-12c6146b", MinCount=1, MaxCount=1, TagSpecifications=tagged)[
            0
        ]

    own = [machine(config["cluster_name"], kind) for kind in ("head", "worker", "worker")]
    other = machine("someone-elses", "worker")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(release, "COLLECTION_SECONDS", 0)
    (tmp_path / "ray_bootstrap_config.yaml").write_text(json.dumps(config))
    site = Cluster(launch := Launch(out=run, way="cluster", cluster=config), Watcher())
    launch.folder.mkdir(parents=True)
    assert site._find_head() == own[0].public_ip_address

    release.end_machines(config, "worker", keep_disks=False)
    release.release_head(JobSettings(launch.launch_id, "cluster", run, None))
    states = [ec2.Instance(each.id).state["Name"] for each in (*own, other)]
    assert states == [head, "terminated", "terminated", "running"]
    assert not site.state().running

    monkeypatch.setattr(aws, "POLL_SECONDS", 1)
    group = f"ray-autoscaler-{config['cluster_name']}"
    ec2.create_security_group(GroupName=group, Description="The launcher's")
    if head == "stopped":
        with pytest.raises(FatalError, match=f"{own[0].id}.*{group}"):
            aws.clean_up(config, print, keep_stopped=True)
        assert ec2.Instance(own[0].id).state["Name"] == "stopped"
    aws.clean_up(config, print, keep_stopped=False)
    assert [ec2.Instance(each.id).state["Name"] for each in (own[0], other)] == ["terminated", "running"]
    assert group not in [found.group_name for found in ec2.security_groups.all()]
