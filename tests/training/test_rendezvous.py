import subprocess
import sys

import pytest

from tests.support import PATIENCE, isolated

MEET = """
import multiprocessing, psutil, torch
from raysearch.training.ranks import joined
from raysearch.training.ranks import new_store, open_store

HOST = "192.0.2.1"

def mean(store, rank):
    with joined(store, rank, 2, torch.device("cpu"), HOST) as ranks:
        return ranks.mean(torch.tensor(float(rank))).item()

addresses = multiprocessing.SimpleQueue()
other = multiprocessing.get_context("fork").Process(target=lambda: mean(open_store(addresses.get()), 1))
other.start()
with new_store(HOST) as (store, address):
    addresses.put(address)
    value = mean(store, 0)
    other.join()
    listening = {each.laddr.ip for each in psutil.net_connections() if each.status == "LISTEN"}
    print(address[0], value, *listening)
"""


@pytest.mark.slow
def test_ranks_meet_at_a_nodes_own_address():
    """In a network of its own, whose one interface has a documentation address. No name is looked up."""
    if not (prefix := isolated()):
        pytest.skip("needs a network namespace")
    setup = 'ip addr flush dev lo && ip addr add 192.0.2.1/32 dev lo && RES_OPTIONS=attempts:0 exec "$@"'
    command = [*prefix, "sh", "-c", setup, "sh", sys.executable, "-c", MEET]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.stdout.split() == ["192.0.2.1", "0.5", "192.0.2.1"], done.stderr
