"""A function in memory is saved with the values that it uses, and its id follows its code."""

import importlib
import pickle
import shutil
import sys
from pathlib import Path

import pytest
import torch

from raysearch.api.pickling import pickled
from tests.project import put_levels, search

pytestmark = pytest.mark.usefixtures("in_project")

SETTINGS = """
import os, types
TOKEN = "made-up-" + os.environ["SECRET_END"]
FACTOR = {factor}
CONFIG = dict(factor=FACTOR, token=TOKEN)
ARGS = types.SimpleNamespace(factor=FACTOR, token=TOKEN)

def fade(images):
    return images * FACTOR

class Fade:
    def __call__(self, images):
        return images * CONFIG["factor"]
"""
STEPS = [
    "lambda images: images * settings.FACTOR",
    "lambda images: settings.fade(images)",
    "lambda images: images * settings.CONFIG['factor']",
    "lambda images: images * settings.CONFIG.get('factor', 1)",
    "lambda images: images * settings.ARGS.factor",
    "lambda images: images * getattr(settings, 'FACTOR')",
    "lambda images: images * settings.FACTOR * bool(settings.os.environ.get('PATH'))",
    "settings.fade",
    "settings.Fade()",
]


@pytest.fixture
def define(monkeypatch):
    """Runs a cell that imports a package's module from `src`, which is not the current folder."""
    Path("src/shop").mkdir(parents=True)
    Path("src/shop/__init__.py").touch()
    monkeypatch.syspath_prepend(Path("src").absolute())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in ("shop", "shop.settings"):
            sys.modules.pop(name, None)

    def run_cell(step, factor=0.5, secret="token"):
        monkeypatch.setenv("SECRET_END", secret)
        Path("src/shop/settings.py").write_text(SETTINGS.format(factor=factor))
        forget()
        importlib.invalidate_caches()
        return eval(step, {"__name__": "__main__", "settings": importlib.import_module("shop.settings")})

    yield run_cell
    forget()


@pytest.mark.parametrize("step", STEPS)
def test_only_the_values_that_are_used_are_saved_and_count(define, step):
    fingerprint, content = pickled(define(step), [])
    assert b"made-up-token" not in content and b"SECRET_END" not in content
    assert pickled(define(step, secret="other"), [])[0] == fingerprint
    assert pickled(define(step, factor=0.25), [])[0] != fingerprint
    assert pickle.loads(content)(torch.ones(1)) == 0.5


def test_a_module_that_is_imported_in_the_call_counts_too(define):
    names = {"__name__": "__main__"}
    exec("def step(images):\n    from shop.settings import fade\n    return fade(images)", names)
    fingerprints = set()
    for factor in (0.5, 0.5, 0.25):
        define("None", factor)
        fingerprints.add(pickled(names["step"], [])[0])
    assert len(fingerprints) == 2


def test_loading_the_saved_copy_leaves_the_users_class_alone(define):
    step = define("settings.Fade()")
    fingerprint, content = pickled(step, [])
    pickle.loads(content)
    sys.modules["shop.settings"].CONFIG["factor"] = 0.25
    assert step(torch.ones(1)) == 0.25
    assert pickled(step, [])[0] != fingerprint


@pytest.mark.slow
def test_a_function_keeps_its_trials_when_the_cache_is_deleted(define, random, monkeypatch):
    monkeypatch.setenv("RAYSEARCH_CACHE", str(Path("cache").absolute()))
    put_levels(random)

    def trial_ids():
        families = {"faded": {"augment": [define("settings.Fade()")]}}
        return list(search("photos", "train.epochs=1", families=families).trials["trial_id"])

    first = trial_ids()
    shutil.rmtree("cache")
    assert trial_ids() == first
