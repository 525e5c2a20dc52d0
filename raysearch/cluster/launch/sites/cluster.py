"""Machines that Ray's launcher brings up from a cluster file."""

import contextlib
import copy
import importlib.util
import json
import os
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path

from raysearch.cluster.launch.checks import check_answers, check_hosts, check_tools, has_path
from raysearch.cluster.launch.host import Host, launcher_host
from raysearch.cluster.launch.remote.processes import RAY
from raysearch.cluster.launch.remote.release import Config
from raysearch.cluster.launch.sites import aws, cluster_file
from raysearch.cluster.launch.sites.base import JobState, Request, Site
from raysearch.cluster.launch.sites.cluster_cost import describe
from raysearch.cluster.session import ALWAYS, environment
from raysearch.errors import FatalError, InputError
from raysearch.spec import Spec

LAUNCHER_SECONDS = 3600
NOTE_SECONDS = 60
FIRST_AUTOSCALER = {"RAY_UP_enable_autoscaler_v2": "0"}
"""The second announces the `local` provider's workers for ever, and never starts them."""


class Cluster(Site):
    @property
    def head(self) -> Host:
        address, python = next(iter(self.launch.pythons.items()))
        return self._host(address, python)

    def check(self, spec: Spec, request: Request) -> Spec:
        assert request.cluster
        given = cluster_file.read_cluster_file(request.cluster)
        spec = cluster_file.with_gpu_setting(spec, given)
        config = cluster_file.fitted(given, spec, self.launch.launch_id)
        self.launch.cluster = config
        if "://" not in self.launch.out and not cluster_file.head_keeps_files(config):
            raise InputError(
                f"The head of {request.cluster} loses its files when it stops, as a container or a spot "
                "machine does. Give --out a URI, such as s3://bucket/run."
            )
        if aws.is_aws(config) and not importlib.util.find_spec("boto3"):
            raise InputError("Ray's launcher needs boto3 for AWS. Run: pip install boto3")
        check_tools("ssh", "rsync")
        if self._is_local:
            self.nodes = 1 + min(config["max_workers"], len(config["provider"]["worker_ips"]))
            self._check_local_machines(spec)
        self.watcher.note(describe(config))
        return spec

    def has(self, path: str) -> bool:
        if self.inspections:
            return super().has(path)
        return cluster_file.mentions(self.launch.cluster, path)

    def bring_up(self, spec: Spec) -> None:
        self.watcher.note(f"Bringing the cluster up. The launcher's log is {self._log}.")
        self._up({})
        if self.inspections:
            return
        address = self._find_head()
        if address is None:
            raise FatalError(f"The launcher has left no head running. See {self._log}")
        self._inspect([self._host(address)], spec)

    def start(self) -> None:
        self.head.ask("start", self.launch.job)
        if cluster_file.has_stop_timer(self.launch.cluster):
            self.head.run(["sudo", "shutdown", "-c"])

    def state(self) -> JobState:
        if not self._locate_head():
            return JobState(running=False)
        return super().state()

    def wake(self) -> bool:
        if self._locate_head():
            return True
        if self.launch.is_shared:  # Its disk has no results.
            return False
        self.watcher.note("The head has stopped itself. Starting it again for the results on its disk.")
        provider = self.launch.cluster["provider"] | {"cache_stopped_nodes": True}
        # The setup commands have the timer too, but the launcher skips those that a head has run before.
        command = cluster_file.STOP_TIMER if cluster_file.has_stop_timer(self.launch.cluster) else "true"
        self._up({"provider": provider, "head_start_ray_commands": [command]})
        # If someone has deleted it, the launcher has made a new one.
        return self._locate_head() and has_path(self.head, self.launch.job)

    def release(self) -> None:
        if self._is_local and self.launch.stage != "preparing":  # The head has stopped Ray everywhere.
            return
        is_aws = aws.is_aws(self.launch.cluster)
        is_down = False
        try:
            self._ray("down", "--yes")
            is_down = True
        except FatalError as error:
            if not is_aws:  # There the clean-up ends whatever `ray down` has failed to.
                by_hand = shlex.join(["ray", "down", str(self._file)])
                advice = f"Machines may still be running. Check, and end them with: {by_hand}"
                raise FatalError(f"{error}\n{advice}") from None
        if is_aws:
            try:
                aws.clean_up(self.launch.cluster, self.watcher.note, keep_stopped=self._may_hold_results)
            except FatalError as error:
                if not is_down and not isinstance(error, aws.LeftOver):
                    raise  # Neither way has ended the machines.
                self.watcher.warn(f"{error}.")
                return
        self.watcher.note("The machines are released.")

    @property
    def _may_hold_results(self) -> bool:
        """Whether a stopped head's disk may have the only copy."""
        launch = self.launch
        return launch.stage != "preparing" and not launch.is_shared and not launch.is_fetched

    @property
    def _is_local(self) -> bool:
        return cluster_file.is_local(self.launch.cluster)

    @property
    def _file(self) -> Path:
        return self.launch.folder / "cluster.yaml"

    @property
    def _log(self) -> Path:
        return self.launch.folder / "launcher.log"

    def _host(self, address: str, python: str = "python3") -> Host:
        """The user's own machines are known by their addresses, and a cloud's head by its id."""
        host = launcher_host(self.launch.cluster, address, python, self.launch.launcher_key)
        if self.launch.head_id and not self._is_local:
            return host.known_as(self.launch.head_id, self.launch.folder / "known_hosts")
        return host

    def _check_local_machines(self, spec: Spec) -> None:
        provider = self.launch.cluster["provider"]
        if "external_head_ip" in provider:  # Then only the head may reach the workers.
            addresses = [provider["external_head_ip"]]
        else:
            addresses = [provider["head_ip"], *provider["worker_ips"]]
        hosts = [self._host(address) for address in addresses]
        if cluster_file.has_setup(self.launch.cluster):  # Their Python may not be there yet.
            for host in hosts:
                check_answers(host)
        else:
            self._inspect(hosts, spec)

    def _inspect(self, hosts: list[Host], spec: Spec) -> None:
        self.launch.pythons = {}
        for host, inspection in zip(hosts, check_hosts(hosts, spec), strict=True):
            self.launch.pythons[str(host)] = inspection.python
            self.inspections[replace(host, python=inspection.python)] = inspection

    def _locate_head(self) -> bool:
        """Whether the head runs. Notes its address, which changes when it starts again."""
        if self._is_local:
            return True
        address = self._find_head()
        if address is None:
            return False
        self.launch.pythons = {address: self.head.python}
        return True

    def _find_head(self) -> str | None:
        """Its address, if it runs. Also notes its id, and the ssh key that the launcher has chosen."""
        config = self.launch.cluster
        with environment(ALWAYS), self._log.open("a") as log, contextlib.redirect_stdout(log):
            from ray.autoscaler._private.providers import _get_node_provider
            from ray.autoscaler.sdk import bootstrap_config
            from ray.autoscaler.tags import NODE_KIND_HEAD, TAG_RAY_NODE_KIND

            try:
                if not self.launch.pythons and "ssh_private_key" not in config["auth"]:
                    without_cache = True
                    completed = bootstrap_config(copy.deepcopy(config), without_cache)
                    self.launch.launcher_key = completed["auth"].get("ssh_private_key")
                provider = _get_node_provider(config["provider"], config["cluster_name"], use_cache=False)
                heads = provider.non_terminated_nodes({TAG_RAY_NODE_KIND: NODE_KIND_HEAD})
                if not heads:
                    return None
                self.launch.head_id = heads[0]
                is_inside = config["provider"].get("use_internal_ips")
                address_of = provider.internal_ip if is_inside else provider.external_ip
                address: str | None = address_of(heads[0])
                return address
            except Exception as error:  # Each cloud's library has its own.
                raise FatalError(f"Cannot list the machines of {config['cluster_name']}: {error}") from None

    def _up(self, changes: Config) -> None:
        """Never with --no-restart, with which a head whose first launch failed would get no Ray."""
        self._ray("up", "--yes", "--no-config-cache", "--disable-usage-stats", changes=changes)

    def _ray(self, verb: str, *options: str, changes: Config | None = None) -> None:
        """Run `ray up` or `ray down` on the cluster file, with these top-level keys changed."""
        self._file.write_text(json.dumps(self.launch.cluster | (changes or {}), indent=2))
        command = [*RAY, verb, *options, "--log-color=false", str(self._file)]
        variables = os.environ | ALWAYS
        if self._is_local:
            variables |= FIRST_AUTOSCALER
        with self._log.open("a") as log:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=variables
            )
        try:
            for _ in range(LAUNCHER_SECONDS // NOTE_SECONDS):
                try:
                    process.wait(NOTE_SECONDS)
                    break
                except subprocess.TimeoutExpired:
                    self.watcher.note(f"`ray {verb}` is at: {self._last_lines(1)[:200]}")
        finally:
            process.kill()
        if process.wait() != 0:
            raise FatalError(f"`ray {verb}` failed. The end of {self._log}:\n{self._last_lines(12)}")

    def _last_lines(self, count: int) -> str:
        lines = self._log.read_text(errors="replace").strip().splitlines()
        return "\n".join(lines[-count:])
