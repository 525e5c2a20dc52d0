"""Machines that Ray's launcher brings up from a cluster file."""

import contextlib
import importlib.util
import json
import os
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path

from raysearch.cluster.launch.checks import check_answers, check_hosts, check_tools, inspect
from raysearch.cluster.launch.host import Host, launcher_host
from raysearch.cluster.launch.remote.processes import RAY
from raysearch.cluster.launch.remote.release import Config
from raysearch.cluster.launch.sites import cluster_file
from raysearch.cluster.launch.sites.base import JobState, Request, Site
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
        return launcher_host(self.launch.cluster, address, python)

    @property
    def _is_local(self) -> bool:
        return cluster_file.is_local(self.launch.cluster)

    def check(self, spec: Spec, request: Request) -> Spec:
        assert request.cluster
        given = cluster_file.read_cluster_file(request.cluster)
        spec = cluster_file.with_gpu_setting(spec, given)
        config = self.launch.cluster = cluster_file.fitted(given, spec, self.launch.launch_id)
        provider = config["provider"]
        if "://" not in self.launch.out and not cluster_file.head_keeps_files(config):
            raise InputError(
                f"The head of {request.cluster} loses its files when it stops, as a container or a spot "
                "machine does. Give --out a URI, such as s3://bucket/run."
            )
        if provider["type"] == "aws" and not importlib.util.find_spec("boto3"):
            raise InputError("Ray's launcher needs boto3 for AWS. Run: pip install boto3")
        check_tools("ssh", "rsync")
        if self._is_local:
            self.nodes = 1 + min(config["max_workers"], len(provider["worker_ips"]))
            self._check_own_machines(spec)
        self.watcher.note(cluster_file.describe(config))
        return spec

    def _check_own_machines(self, spec: Spec) -> None:
        config, provider = self.launch.cluster, self.launch.cluster["provider"]
        outside = provider.get("external_head_ip")  # Then only the head may reach the workers.
        addresses = [outside] if outside else [provider["head_ip"], *provider["worker_ips"]]
        hosts = [launcher_host(config, address) for address in addresses]
        if cluster_file.has_setup(config):
            for host in hosts:
                check_answers(host)
        else:
            self._inspect(hosts, spec)

    def _inspect(self, hosts: list[Host], spec: Spec) -> None:
        found = dict(zip(hosts, check_hosts(hosts, spec), strict=True))
        self.launch.pythons = {str(host): own.python for host, own in found.items()}
        self.inspections = {replace(host, python=own.python): own for host, own in found.items()}

    def has(self, path: str) -> bool:
        return super().has(path) if self.inspections else cluster_file.mentions(self.launch.cluster, path)

    def bring_up(self, spec: Spec) -> None:
        self.watcher.note(f"Bringing the cluster up. The launcher's log is {self._log}.")
        self._up({})
        if not self.inspections:
            self._inspect([launcher_host(self.launch.cluster, self._find_head() or "unknown")], spec)

    def start(self) -> None:
        self.head.ask("start", self.launch.job)
        if cluster_file.has_stop_timer(self.launch.cluster):
            self.head.run(["sudo", "shutdown", "-c"])

    def state(self) -> JobState:
        return super().state() if self._is_up() else JobState(running=False)

    def wake(self) -> bool:
        if self._is_up():
            return True
        if self.launch.is_shared:
            return False
        self.watcher.note("The head has stopped itself. Starting it again for the results on its disk.")
        provider = self.launch.cluster["provider"] | {"cache_stopped_nodes": True}
        self._up({"provider": provider, "head_start_ray_commands": ["true"]})
        # If someone has deleted it, the launcher has made a new one.
        return self._is_up() and bool(inspect(self.head, paths=[self.launch.job]).stamps[self.launch.job])

    def _is_up(self) -> bool:
        """A head that starts again has a new address."""
        if not self._is_local:
            if not (address := self._find_head()):
                return False
            self.launch.pythons = {address: self.head.python}
        return True

    def _up(self, changes: Config) -> None:
        """Never with --no-restart, with which a head whose first launch failed would get no Ray."""
        self._ray("up", "--yes", "--no-config-cache", "--disable-usage-stats", changes=changes)

    def release(self) -> None:
        if self._is_local and self.launch.stage != "preparing":  # The head has stopped Ray everywhere.
            return
        try:
            self._ray("down", "--yes")
        except FatalError as error:
            by_hand = shlex.join(["ray", "down", str(self._file)])
            self.watcher.warn(f"{error}\nMachines may still be running. Check, and end them with: {by_hand}")
        else:
            self.watcher.note("The machines are released.")

    @property
    def _file(self) -> Path:
        return self.launch.folder / "cluster.yaml"

    @property
    def _log(self) -> Path:
        return self.launch.folder / "launcher.log"

    def _find_head(self) -> str | None:
        """Its address, if it runs. The launcher also finds the ssh key that it made."""
        with environment(ALWAYS), self._log.open("a") as log, contextlib.redirect_stdout(log):
            from ray.autoscaler._private.providers import _get_node_provider
            from ray.autoscaler.sdk import bootstrap_config
            from ray.autoscaler.tags import TAG_RAY_NODE_KIND

            config = self.launch.cluster
            try:
                if not self.launch.pythons and "ssh_private_key" not in config["auth"]:
                    config["auth"] = bootstrap_config(json.loads(json.dumps(config)))["auth"]
                provider = _get_node_provider(config["provider"], config["cluster_name"], use_cache=False)
                is_inside = config["provider"].get("use_internal_ips")
                address_of = provider.internal_ip if is_inside else provider.external_ip
                heads = provider.non_terminated_nodes({TAG_RAY_NODE_KIND: "head"})
                return address_of(heads[0]) if heads else None
            except Exception as error:  # Each cloud's library has its own.
                raise FatalError(f"Cannot list the machines of {config['cluster_name']}: {error}") from None

    def _ray(self, verb: str, *options: str, changes: Config | None = None) -> None:
        self._file.write_text(json.dumps(self.launch.cluster | (changes or {}), indent=2))
        variables = os.environ | ALWAYS | (FIRST_AUTOSCALER if self._is_local else {})
        with self._log.open("a") as log:
            command = [*RAY, verb, *options, "--log-color=false", str(self._file)]
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=variables
            )
        try:
            for _ in range(LAUNCHER_SECONDS // NOTE_SECONDS):
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(NOTE_SECONDS)
                    break
                self.watcher.note(f"`ray {verb}` is at: {self._last_lines(1)[:200]}")
        finally:
            process.kill()
        if process.wait():
            raise FatalError(f"`ray {verb}` failed. The end of {self._log}:\n{self._last_lines(12)}")

    def _last_lines(self, count: int) -> str:
        return "\n".join(self._log.read_text(errors="replace").strip().splitlines()[-count:])
