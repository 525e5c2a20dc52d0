"""Starting a private Ray that stays on loopback, or joining a cluster."""

import contextlib
import functools
import logging
import os
import secrets
import signal
import socket
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import urlsplit

from raysearch.errors import InputError

ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Under `uv run`, each worker would rebuild the environment.
    "RAY_COLOR_PREFIX": "0",
}
NO_REPORT = {"RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9"}
PRIVATE = NO_REPORT | {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, this selects loopback on Linux too.
}
REAL_HOME = "RAYSEARCH_REAL_HOME"


@contextlib.contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set variables for a while, and then put the whole environment back."""
    before = dict(os.environ)
    os.environ.update(values)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextlib.contextmanager
def _attributes(target: object, **values: object) -> Iterator[None]:
    """Set attributes for a while."""
    with contextlib.ExitStack() as stack:
        for name, value in values.items():
            stack.callback(setattr, target, name, getattr(target, name))
            setattr(target, name, value)
        yield


def private_environment(folder: Path) -> dict[str, str]:
    """Variables under which Ray's daemons contact nothing and listen on loopback only."""
    return ALWAYS | PRIVATE | _token() | quiet_home(folder)


def quiet_home(folder: Path) -> dict[str, str]:
    """Variables that give Ray's daemons a home of their own.

    A head asks cloud metadata addresses where it runs, even with statistics off, unless it finds a bootstrap
    file in its home. So the daemons get `folder` as their home, and workers take the real one back.
    """
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    return {"HOME": str(folder), REAL_HOME: str(Path.home())}


def restore_home() -> None:
    """For a worker whose daemon has a `quiet_home`."""
    if REAL_HOME in os.environ:
        os.environ["HOME"] = os.environ[REAL_HOME]


def _token() -> dict[str, str]:
    """The user's own token if there is one, since a process keeps the first that Ray reads."""
    saved = Path.home() / ".ray" / "auth_token"
    if os.environ.keys() & {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"}:
        return {}
    if saved.is_file():
        return {"RAY_AUTH_TOKEN_PATH": str(saved)}
    return {"RAY_AUTH_TOKEN": _secret()}


@functools.cache
def _secret() -> str:
    return secrets.token_hex(32)


@contextlib.contextmanager
def ray_session(address: str | None, log: TextIO, gpus: int | None = None) -> Iterator[bool]:
    """Yields whether the Ray is private. One that the caller has started is used and left running.

    `gpus` are a private Ray's. By itself it would count any, such as Apple's, that torch cannot train on.
    """
    with contextlib.ExitStack() as stack:
        stack.enter_context(environment(ALWAYS))
        stack.enter_context(contextlib.redirect_stdout(log))
        stack.enter_context(contextlib.redirect_stderr(log))
        try:
            import ray
        except ModuleNotFoundError:
            raise InputError(
                "Ray is not installed. Install it, or add --in-process to work without it."
            ) from None

        stack.enter_context(_ray_logging(log))
        if ray.is_initialized():
            yield False
            return
        options: dict[str, Any] = {"address": address, "configure_logging": False}
        if address in (None, "local"):
            options |= _private_options(stack) | {"num_gpus": gpus}
        else:
            _check_reachable(address or "")
        stack.callback(ray.shutdown)
        with _keeping_sigterm_handler():
            try:
                ray.init(**options)
            except (ConnectionError, ray.exceptions.AuthenticationError, RuntimeError) as error:
                reason = " ".join(str(error).split())[:400]
                raise InputError(f"Cannot start or join Ray at {options['address']}: {reason}") from None
        os.environ["HOME"] = os.environ.get(REAL_HOME, str(Path.home()))
        yield options["address"] == "local"


def _private_options(stack: contextlib.ExitStack) -> dict[str, Any]:
    from ray._private import ray_constants

    # Ray's sockets live here, and a socket's path may be only about 100 characters long.
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) < 20 else "/tmp"
    folder = stack.enter_context(
        tempfile.TemporaryDirectory(prefix="ray", dir=parent, ignore_cleanup_errors=True)
    )
    stack.enter_context(environment(private_environment(Path(folder))))
    # Ray read the variable when it was imported, which may have been long before this.
    stack.enter_context(_attributes(ray_constants, ENABLE_RAY_CLUSTER=False))
    return {"address": "local", "include_dashboard": False, "_temp_dir": folder}


def _check_reachable(address: str) -> None:
    """Ray itself would retry for minutes."""
    if address == "auto":
        return
    if "://" in address:
        raise InputError(
            f"--address {address}: `run` takes the head's host:port. For a URL, use `raysearch submit`."
        )
    try:
        parts = urlsplit(f"//{address}")
        socket.create_connection((parts.hostname, parts.port or 0), timeout=5).close()
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Ray answers at {address} ({error}). Give the head's host:port, or `auto`."
        ) from None


@contextlib.contextmanager
def _ray_logging(log: TextIO) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name in ("ray", "ray.tune"):
            handlers = [logging.StreamHandler(log)]
            stack.enter_context(_attributes(logging.getLogger(name), handlers=handlers, propagate=False))
        yield


@contextlib.contextmanager
def _keeping_sigterm_handler() -> Iterator[None]:
    """`ray.init` replaces the handler with one that exits at once."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
