"""Small projects in an empty folder, under the default settings."""

from pathlib import Path

import numpy as np
import pytest

from tests.defaults.project import NETS


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("plain_nets.py").write_text(NETS)


@pytest.fixture
def random():
    return np.random.default_rng(0)
