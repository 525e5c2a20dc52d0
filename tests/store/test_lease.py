import json
import subprocess
import sys
import time

import pytest

from raysearch import InputError
from raysearch.store.folder import Folder
from raysearch.store.lease import EXPIRY_SECONDS, LEASE, hold_lease, read_lease


def leave(folder, **changes):
    """Leave the lease of another driver behind."""
    with hold_lease(folder):
        lease = read_lease(folder).model_dump()
    folder.write(LEASE, json.dumps(lease | changes).encode())


def test_another_machines_lease_holds_until_it_expires(tmp_path):
    folder = Folder(tmp_path)
    leave(folder, machine="elsewhere", host="far")
    with pytest.raises(InputError, match=r"on far\..*expires in \d+ s"), hold_lease(folder):
        pass
    folder.delete(LEASE)
    leave(folder, machine="elsewhere", renewed=time.time() - EXPIRY_SECONDS - 1)
    with hold_lease(folder):
        assert read_lease(folder).machine != "elsewhere"
    assert read_lease(folder) is None


def test_a_driver_that_died_here_does_not_block_the_next(tmp_path):
    with subprocess.Popen([sys.executable, "-c", ""]) as dead:
        dead.wait()
    leave(Folder(tmp_path), pid=dead.pid)
    with hold_lease(Folder(tmp_path)):
        assert read_lease(Folder(tmp_path)).pid != dead.pid


def test_a_read_cut_by_a_heartbeat_does_not_let_a_second_driver_in(tmp_path, monkeypatch):
    folder = Folder(tmp_path)
    leave(folder, machine="elsewhere", host="far")
    whole = folder.read(LEASE)
    reads = iter([whole[:-5], whole])
    monkeypatch.setattr(folder, "read", lambda name: next(reads))
    with pytest.raises(InputError, match="on far"), hold_lease(folder):
        pass
