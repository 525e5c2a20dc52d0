"""What a launch on AWS needs beyond Ray's launcher, which leaves stopped machines and its security group."""

import time
from collections.abc import Callable
from typing import Any

from raysearch.errors import FatalError

EXISTING = ["pending", "running", "stopping", "stopped", "shutting-down"]
STOPPED = ("stopping", "stopped")
POLL_SECONDS = 5
TERMINATION_SECONDS = 600


class LeftOver(FatalError):
    """No machine runs any more, but a disk or the security group is left."""


def is_aws(config: dict[str, Any]) -> bool:
    return bool(config["provider"]["type"] == "aws")


def type_without_key_name(config: dict[str, Any]) -> str | None:
    """The node type for which the launcher refuses this file: with a private key, each must name its pair."""
    if not is_aws(config) or "ssh_private_key" not in config.get("auth", {}):
        return None
    for name, node_type in config["available_node_types"].items():
        settings = node_type["node_config"]
        if not settings.keys() & {"KeyName", "UserData", "LaunchTemplate"}:
            return str(name)
    return None


def clean_up(config: dict[str, Any], note: Callable[[str], None], *, keep_stopped: bool) -> None:
    """End the cluster's machines, and then delete the security group that the launcher made for it.

    With `keep_stopped`, a stopped machine is left, since its disk may hold the only copy of the results.
    Raises `FatalError` if machines may still be running, and `LeftOver` for whatever else is left.
    """
    import boto3
    from botocore.exceptions import BotoCoreError, ClientError

    provider = config["provider"]
    cluster_name = config["cluster_name"]
    group_name = f"ray-autoscaler-{cluster_name}"  # A group that the user named may serve other clusters.
    region = provider["region"]
    try:
        ec2 = boto3.client("ec2", region_name=region, **provider.get("aws_credentials", {}))
        kept = _end_machines(ec2, cluster_name, note, keep_stopped=keep_stopped)
    except (BotoCoreError, ClientError, TimeoutError) as error:
        left = f"The machines that are tagged ray-cluster-name={cluster_name} may still be running"
        raise FatalError(f"{left}: {str(error).rstrip('.')}") from None
    if kept:
        raise LeftOver(
            f"The stopped machine {', '.join(kept)} in {region} is kept, since it may hold results. "
            f"Its disk costs money: delete it, and then the security group {group_name}"
        )
    try:
        groups = ec2.describe_security_groups(Filters=[{"Name": "group-name", "Values": [group_name]}])
        for group in groups["SecurityGroups"]:
            ec2.delete_security_group(GroupId=group["GroupId"])
    except (BotoCoreError, ClientError) as error:
        left = f"The security group {group_name}, which costs nothing, is left in {region}"
        raise LeftOver(f"{left}: {str(error).rstrip('.')}") from None


def _end_machines(
    ec2: Any, cluster_name: str, note: Callable[[str], None], *, keep_stopped: bool
) -> list[str]:
    """Returns the ids of those that are kept. It asks again and again, since a head may yet add a worker."""
    for attempt in range(TERMINATION_SECONDS // POLL_SECONDS):
        states = _machine_states(ec2, cluster_name)
        kept = [machine for machine, state in states.items() if keep_stopped and state in STOPPED]
        ending = [machine for machine in states if machine not in kept]
        if not ending:
            return kept
        if attempt == 0:
            note("Waiting for the machines to end, so that their security group can be deleted.")
        ec2.terminate_instances(InstanceIds=ending)
        time.sleep(POLL_SECONDS)
    raise TimeoutError(f"some have not ended after {TERMINATION_SECONDS // 60} minutes")


def _machine_states(ec2: Any, cluster_name: str) -> dict[str, str]:
    """By instance id, for the cluster's machines that have not ended."""
    filters = [
        {"Name": "tag:ray-cluster-name", "Values": [cluster_name]},
        {"Name": "instance-state-name", "Values": EXISTING},
    ]
    pages = ec2.get_paginator("describe_instances").paginate(Filters=filters)
    machines = pages.search("Reservations[].Instances[]")
    return {machine["InstanceId"]: machine["State"]["Name"] for machine in machines}
