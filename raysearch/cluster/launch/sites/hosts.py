"""Machines that `ssh` reaches, and that others may be using too."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from raysearch.cluster.launch.checks import check_gpus, check_hosts, check_tools
from raysearch.cluster.launch.host import HOSTS_AT_ONCE, Host
from raysearch.cluster.launch.sites.base import Request, Site
from raysearch.cluster.scratch import scratch_folder
from raysearch.errors import FatalError, InputError
from raysearch.spec import Spec


class Hosts(Site):
    """The client starts the workers, so the hosts need no keys to each other."""

    @property
    def head(self) -> Host:
        return self._hosts[0]

    @property
    def _hosts(self) -> list[Host]:
        return [Host(name, python) for name, python in self.launch.pythons.items()]

    def check(self, spec: Spec, request: Request) -> Spec:
        hosts = [Host(name, request.python or "python3") for name in request.hosts]
        if len(set(hosts)) < len(hosts):
            raise InputError("--hosts should name each machine once.")
        self.gpu_ids = gpu_ids_by_host(request.gpu_ids, request.hosts)
        check_tools("ssh", "rsync")
        for name, inspection in zip(request.hosts, check_hosts(hosts, spec), strict=True):
            self.launch.pythons[name] = inspection.python
            self.inspections[Host(name, inspection.python)] = inspection
        for name, gpu_ids in self.gpu_ids.items():
            if gpu_ids:
                check_gpus(Host(name), gpu_ids.split(","))
        self.nodes = len(hosts)
        self.watcher.note(f"Machines: {', '.join(map(self._label, request.hosts))}. The head is {self.head}.")
        return spec

    def start(self) -> None:
        connection = self.head.ask("start", self.launch.job)
        if connection is None:  # The job has ended already, and its outcome says why.
            return

        def join(host: Host) -> None:
            host.ask("join", given=connection | {"gpu_ids": self.gpu_ids.get(str(host))})

        try:
            with ThreadPoolExecutor(HOSTS_AT_ONCE) as pool:
                list(pool.map(join, self._hosts[1:]))
        except FatalError:
            if not self.state().outcome:  # Otherwise the head has ended first, and says why.
                raise

    def release(self) -> None:
        """Workers end by themselves when the head does. This waits, and clears up after a killed one."""

        def leave(host: Host) -> str | None:
            try:
                host.ask("leave", self.launch.launch_id)
            except FatalError as error:
                return f"{error}. {scratch_folder(self.launch.launch_id)} may be left there."
            return None

        with ThreadPoolExecutor(HOSTS_AT_ONCE) as pool:
            problems = list(pool.map(leave, self._hosts))
        for problem in filter(None, problems):
            self.watcher.warn(problem)

    def _label(self, name: str) -> str:
        if name not in self.gpu_ids:
            return name
        return f"{name} (GPUs: {self.gpu_ids[name] or 'none'})"


def gpu_ids_by_host(choices: Sequence[str], hosts: Sequence[str]) -> dict[str, str]:
    """CUDA_VISIBLE_DEVICES for each host that `--gpu-ids` covers. A host's own choice comes first."""
    for_all: dict[str, str] = {}
    for_one: dict[str, str] = {}
    for choice in choices:
        host, _, listed = choice.rpartition("=")
        if not re.fullmatch(r"none|[0-9]+(,[0-9]+)*", listed):
            raise InputError(f"--gpu-ids {choice}: give GPUs as `nvidia-smi` numbers them: 0,1 or none.")
        if host and host not in hosts:
            raise InputError(f"--gpu-ids {choice}: `{host}` is not among --hosts.")
        numbers = [] if listed == "none" else sorted({int(number) for number in listed.split(",")})
        gpu_ids = ",".join(map(str, numbers))
        if host:
            for_one[host] = gpu_ids
        else:
            for_all = dict.fromkeys(hosts, gpu_ids)
    return for_all | for_one
