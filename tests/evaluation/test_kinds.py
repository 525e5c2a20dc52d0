import pytest

import raysearch
from raysearch.data import prepare
from raysearch.evaluation.plan import KINDS
from raysearch.measure.kinds import MEASUREMENTS
from raysearch.spec import load_spec
from raysearch.spec.metrics import METRICS
from tests.evaluation.upside_down import METRIC, UpsideDown, measure
from tests.support import TINY

SPACE = TINY | {"selection": {"metric": "upside_down", "min_clean_accuracy": 0, "sigmas": 0.2}}


@pytest.mark.slow
def test_a_new_metric_reaches_the_tables_the_rule_and_the_report(tmp_path, monkeypatch, cli):
    monkeypatch.setitem(KINDS, "upside_down", UpsideDown)
    monkeypatch.setitem(MEASUREMENTS, "upside_down", measure)
    monkeypatch.setitem(METRICS, "upside_down", METRIC)
    results = raysearch.run(SPACE, out=tmp_path, in_process=True)

    images, labels = prepare(load_spec(SPACE).data).validation.on("cpu")
    trials = results.trials.set_index("trial_id")
    for trial_id, accuracy in trials["upside_down_accuracy"].items():
        answers = results.model(trial_id)(images.flip(2) / 255).argmax(1)
        assert accuracy == (answers == labels).double().mean().item()
    assert list(results.upside_down["accuracy"]) == list(trials["upside_down_accuracy"])

    (pick,) = results.selection.query("overall").itertuples()
    assert (
        pick.upside_down_accuracy
        == trials["upside_down_accuracy"].max()
        > trials["upside_down_accuracy"].min()
    )
    assert results.configurations.eval("upside_down_accuracy_low < upside_down_accuracy_high").all()
    report = (tmp_path / "report.md").read_text()
    assert "the best upside-down accuracy" in report
    assert f"{pick.upside_down_accuracy:.1%}" in report
    assert "Upside down" in cli("select", tmp_path).stdout


def test_a_metric_of_an_unknown_kind_is_refused_before_training(tmp_path, monkeypatch):
    monkeypatch.setitem(METRICS, "upside_down", METRIC)
    with pytest.raises(raysearch.InputError, match=r"`upside_down`.* kind of evaluation"):
        raysearch.run(SPACE, out=tmp_path, in_process=True)
    assert not list(tmp_path.glob("trials/*"))
