"""An audit runs the code of a run folder only if that is the user's own, or with `--trust`."""

import shutil
import sys
from pathlib import Path

import pytest
from torch import nn

import raysearch
from raysearch import InputError
from raysearch.api.trust import is_users
from raysearch.results.run_state import RunState
from raysearch.store.folder import Folder
from tests.project import NETS, QUICK, audit, put_levels, search
from tests.support import slow_cases

pytestmark = pytest.mark.usefixtures("in_project")

MARK = "open('imported', 'w').close()\n"
DIM = "def dim(images, severity, generator):\n    return images * 0.9\n"


def search_with(source, *overrides, **more):
    """The search of someone who keeps a module that leaves a mark in `theirs`."""
    Folder("theirs").write("their_code.py", (MARK + source).encode())
    results = search("photos", *overrides, code="theirs", families={}, **more)
    forget_their_code()
    return results


def forget_their_code():
    sys.modules.pop("their_code", None)
    Path("imported").unlink(missing_ok=True)


@pytest.fixture(autouse=True)
def photos(in_project, random):
    put_levels(random)


@pytest.mark.parametrize("change", ["edited", *slow_cases("removed", "pointed at the copy", "made relative")])
def test_a_network_runs_unasked_only_while_its_file_equals_the_copy(change, cli):
    search_with(NETS, model="their_code:make")
    if change == "removed":
        assert not audit("./run", out="own").unfinished
        forget_their_code()
        shutil.rmtree("theirs")
    elif change == "edited":
        Path("theirs/their_code.py").write_text(MARK + NETS + "EDITED = True\n")
    else:
        spec = Path("run/spec.yaml")
        folder = "theirs" if change == "made relative" else Path("run/run-inputs/code").absolute()
        spec.write_text(spec.read_text().replace(str(Path("theirs").absolute()), str(folder)))

    refused = cli("audit", "./run", "--data", "photos", "--in-process")
    assert refused.returncode == 2 and "--trust" in refused.stderr
    with pytest.raises(InputError, match="their_code:make"):
        raysearch.compare("./run", "./run", in_process=True)
    assert not Path("imported").exists()
    assert not audit("./run", trust=True).unfinished
    assert Path("imported").exists()


@pytest.mark.slow
def test_a_comparison_takes_over_a_runs_corruption_only_on_trust():
    search_with(DIM, "final.corruptions={names: ['their_code:dim'], severities: [1]}", model="small")
    shutil.rmtree("theirs")
    with pytest.raises(InputError, match="their_code:dim"):
        raysearch.compare("./run", "./run", in_process=True)
    assert not audit("./run").unfinished  # Its model needs none of its code.
    assert not Path("imported").exists()
    compared = raysearch.compare("./run", "./run", trust=True, in_process=True)
    assert set(compared.corruptions["corruption"]) == {"their_code:dim"}


@pytest.mark.slow
def test_a_network_that_this_process_defined_is_trusted_without_the_cache(monkeypatch):
    monkeypatch.setenv("RAYSEARCH_CACHE", str(Path("cache").absolute()))
    search(model=nn.Sequential(nn.Flatten(), nn.Linear(192, 3)), families={})
    shutil.rmtree("cache")
    assert not audit("./run").unfinished
    monkeypatch.setattr("raysearch.api.trust._DEFINED_HERE", set())
    with pytest.raises(InputError, match="--trust"):
        raysearch.audit("./run", "photos", overrides=QUICK, in_process=True)


@pytest.mark.slow
def test_only_installed_libraries_count_where_the_run_has_no_copy():
    search(model="small", families={})
    state = RunState.open(Folder("run"))
    Path("run/planted.py").write_text(MARK)
    expected = {"torchvision.models:resnet18": True, "os:system": False, "run.planted:make": False}
    assert {function: is_users(state, function) for function in expected} == expected
