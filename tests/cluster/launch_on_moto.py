"""A program for the lab: the shipped cluster file's start, stop, wake and release, against moto's EC2.

`ray up`, `ray down` and Ray's AWS provider are the real ones. moto's machines do not exist, so `ssh` and
`rsync` are stand-ins. Its last line lists the IAM actions that the calls to AWS needed.
"""

import io
import json
import logging
import os
import re
import socket
import sys
import tempfile
import threading
from pathlib import Path
from urllib.parse import parse_qsl

import boto3
from moto.server import DomainDispatcherApplication, create_backend_app
from ray.autoscaler._private.providers import _get_node_provider
from werkzeug.serving import make_server

from raysearch.cluster.launch.client import Client
from raysearch.cluster.launch.record import Launch, last_launch
from raysearch.cluster.launch.remote import release
from raysearch.cluster.launch.remote.job import JobSettings
from raysearch.cluster.launch.sites.base import Request
from raysearch.results.progress import Watcher
from raysearch.spec import load_spec
from raysearch.store.folder import Folder

CLUSTER_FILE = Path(__file__).parents[2] / "cluster.yaml"
STAND_INS = {
    # The launcher's commands are dropped. raysearch's own, which only inspect the head, run here.
    "ssh": """case "$*" in *BatchMode=yes*)
        echo "$*" >> ~/ssh.log; for last; do :; done; exec sh -c "$last";; esac""",
    "rsync": """[ "$1" = --version ] && exec /usr/bin/rsync --version
        for word; do source=$target; target=$word; done
        case $target in *ray_bootstrap_config.yaml) cp "$source" ~/ray_bootstrap_config.yaml;; esac""",
}
OBSERVER = {"aws_access_key_id": "observer", "aws_secret_access_key": "test", "region_name": "us-west-2"}


class Warnings(Watcher):
    def show_warning(self, text):
        raise AssertionError(text)


def actions_of(service, parameters):
    """The call's own, and those that AWS documents for these parameters of RunInstances."""
    actions = {f"{service}:{parameters['Action']}"}
    if "IamInstanceProfile.Name" in parameters:
        actions.add("iam:PassRole")
    if parameters.get("ImageId", "").startswith("resolve:ssm:"):
        actions.add("ssm:GetParameters")
    if parameters.get("InstanceMarketOptions.MarketType") == "spot":
        actions.add("iam:CreateServiceLinkedRole")
    return actions


def serve_moto(needed):
    """Returns its address. What any caller but the observer needs is added to `needed`."""
    moto = DomainDispatcherApplication(create_backend_app)

    def recording(request, respond):
        body = request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
        request["wsgi.input"] = io.BytesIO(body)
        caller, service = re.search(r"=(\w+)/\d+/[\w-]+/(\w+)/", request["HTTP_AUTHORIZATION"]).groups()
        if caller != "observer":
            needed.update(actions_of(service, dict(parse_qsl(body.decode()))))
        return moto(request, respond)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, recording, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.port}"


def as_first_stored(launch):
    """Rewrite the record as the first release wrote it."""
    values = launch.model_dump(exclude={"launcher_key", "head_id", "slurm_cluster"})
    values["cluster"]["auth"]["ssh_private_key"] = launch.launcher_key
    (launch.folder / "launch.json").write_text(json.dumps(values))


def main(home):
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "lan"))] == []
    needed = set()
    for name, script in STAND_INS.items():
        (home / name).write_text(f"#!/bin/sh\n{script}\n")
        (home / name).chmod(0o755)
    (home / ".bashrc").write_text(f"PATH={Path(sys.executable).parent}:$PATH")  # As the setup would.
    os.environ.update(
        HOME=str(home),
        PATH=f"{home}:{os.environ['PATH']}",
        AWS_ENDPOINT_URL=serve_moto(needed),
        AWS_DEFAULT_REGION="us-west-2",
        AWS_ACCESS_KEY_ID="test",
        AWS_SECRET_ACCESS_KEY="test",
        AWS_EC2_METADATA_DISABLED="true",
    )
    ec2 = boto3.resource("ec2", **OBSERVER)
    for profile in ("raysearch-head", "raysearch-worker"):
        boto3.client("iam", **OBSERVER).create_instance_profile(InstanceProfileName=profile)

    def states():
        return {machine.id: machine.state["Name"] for machine in ec2.instances.all()}

    def groups():
        return {group.group_name for group in ec2.security_groups.all()} - {"default"}

    # The start.
    run = Folder(home / "run")
    launch = Launch(out=run.location, way="cluster", job=str(home))
    site = Client(run, launch, Warnings()).site
    spec = load_spec({"data": {"source": "digits"}, "model": "small"})
    spec = site.check(spec, Request(cluster=CLUSTER_FILE))
    launch.save(run)
    site.bring_up(spec)
    launch.stage = "started"
    launch.save(run)
    head = launch.head_id
    assert states() == {head: "running"} and len(groups()) == 1

    # The head's autoscaler adds a worker. The job ends, and nobody fetches it.
    config = json.loads((home / "ray_bootstrap_config.yaml").read_text())
    provider = _get_node_provider(config["provider"], config["cluster_name"])
    settings = config["available_node_types"]["gpu"]["node_config"]
    (worker,) = provider.create_node(settings, {"ray-node-type": "worker"}, 1)
    release.COLLECTION_SECONDS = 0
    release.end_machines(config, "worker", keep_disks=False)
    release.release_head(JobSettings(launch.launch_id, "cluster", "/home/ubuntu/run", None))
    assert states() == {head: "stopped", worker: "terminated"}

    # A later command wakes the same head, and then releases it.
    as_first_stored(launch)
    opened = last_launch(run)
    assert (opened.cluster, opened.launcher_key) == (launch.cluster, launch.launcher_key)
    client = Client(run, opened, Warnings())
    assert not client.site.state().running
    assert client.site.wake()
    assert states() == {head: "running", worker: "terminated"}
    client.close()
    assert states() == {head: "terminated", worker: "terminated"} and not groups()
    assert "No nodes remaining" in (launch.folder / "launcher.log").read_text(), "`ray down` took the file"

    connections = (home / "ssh.log").read_text().splitlines()
    for option in ("StrictHostKeyChecking=accept-new", f"HostKeyAlias={head}", launch.launcher_key):
        assert connections and all(option in line for line in connections)
    print(json.dumps(sorted(needed)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
