"""Machines that `ssh` reaches, and that others may be using too."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

from raysearch.cluster.launch.checks import check_hosts, check_tools
from raysearch.cluster.launch.host import Host
from raysearch.cluster.launch.sites.base import Request, Site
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
        check_tools("ssh", "rsync")
        found = check_hosts(hosts, spec)
        self.launch.pythons = {name: own.python for name, own in zip(request.hosts, found, strict=True)}
        self.inspections, self.nodes = dict(zip(self._hosts, found, strict=True)), len(hosts)
        self.watcher.note(f"Machines: {', '.join(request.hosts)}. The head is {self.head}.")
        return spec

    def start(self) -> None:
        if not (connection := self.head.ask("start", self.launch.job)):
            return
        try:
            with ThreadPoolExecutor(32) as pool:
                list(pool.map(lambda host: host.ask("join", given=connection), self._hosts[1:]))
        except FatalError:
            if not self.state().outcome:  # Otherwise the head has ended first, and says why.
                raise

    def release(self) -> None:
        """Workers end by themselves when the head does. This waits for that."""

        def await_end(host: Host) -> None:
            with contextlib.suppress(FatalError):
                host.ask("leave", self.launch.launch_id)

        with ThreadPoolExecutor(32) as pool:
            list(pool.map(await_end, self._hosts[1:]))
