"""A default can change, and a saved run does not change with it."""

import json

import pytest

from raysearch import upgrade
from raysearch.spec import Spec, load_spec
from raysearch.spec.augment import Bass
from raysearch.spec.recipe import Train
from raysearch.spec.trial import for_id
from raysearch.spec.values import Settings
from tests.support import ROOT, TINY, new_state

FIRST = ROOT / "tests" / "fixtures" / "first-defaults.json"


def groups(group=Settings):
    for each in group.__subclasses__():
        yield each
        yield from groups(each)


def first_defaults():
    found = {}
    for group in (each for each in groups() if each.__module__.startswith("raysearch.")):
        own = {name: field.default for name, field in group.model_fields.items() if not field.is_required()}
        own |= upgrade.first_defaults(group.__name__)
        for name, value in own.items():
            if not isinstance(value, Settings) and not group.model_fields[name].default_factory:
                found[f"{group.__name__}.{name}"] = for_id(value)
    return found


def test_no_default_changes_without_an_entry_in_former():
    """A new setting needs a line in the fixture too, with the value that does what was done before it."""
    assert Spec in groups()
    assert first_defaults() == json.loads(FIRST.read_text())


@pytest.fixture
def change_defaults(monkeypatch):
    def change():
        former = {"Train": {"momentum": 0.9}, "Bass": {"gamma": 0.5}}
        monkeypatch.setattr(upgrade, "FORMER_DEFAULTS", [*upgrade.FORMER_DEFAULTS, former])
        for group, name in ((Train, "momentum"), (Bass, "gamma")):
            monkeypatch.setattr(group.model_fields[name], "default", 0.75)
        rebuild()

    def rebuild():
        from raysearch.spec import Configuration

        for group in (Train, Bass, Configuration, Spec):
            group.model_rebuild(force=True)

    yield change
    monkeypatch.undo()
    rebuild()


def test_a_changed_default_gives_new_ids_and_leaves_the_former_editions_as_they_were(
    tmp_path, change_defaults
):
    spec = TINY | {"families": {"bass": {"augment": ["bass"]}}}

    def trials(*overrides):
        return [entry.trial for entry in new_state(tmp_path, spec, overrides).entries()]

    before = [trial.trial_id for trial in trials()]
    change_defaults()

    assert (load_spec(spec).defaults, trials()[1].configuration.augment[0].gamma) == (4, 0.75)
    assert not {trial.trial_id for trial in trials()} & set(before)
    assert [trial.trial_id for trial in trials("defaults=3")] == before
    assert trials("train.momentum=0.9")[0].trial_id == before[0]
