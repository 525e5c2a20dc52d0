import re
import shutil

import pandas as pd
import pytest

import raysearch
from raysearch.results.tables import table_schemas
from raysearch.spec.final import Analyses
from tests.support import FORMAT_1, ROOT

MANUAL = (ROOT / "docs" / "results.md").read_text(encoding="utf-8")


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return [shutil.copytree(FORMAT_1 / "run", tmp_path / "runs" / name) for name in ("demo", "other")]


def test_several_runs_gain_a_run_column(runs):
    both, one = raysearch.load(runs), raysearch.load(runs[0])
    assert list(both.trials["run"]) == ["demo"] * 5 + ["other"] * 5
    assert "run" not in one.trials
    assert len(raysearch.select(both.trials)) == len(both.overview()) == 6
    with pytest.raises(raysearch.InputError, match="Say which run"):
        both.model("bass")


def test_results_describe_themselves(runs):
    results = raysearch.load(runs[0])
    assert "5 completed" in repr(results)
    assert "<td>patch_gaussian</td>" in results._repr_html_()
    with pytest.raises(AttributeError, match="Its tables are: trials"):
        _ = results.trails


def test_the_manuals_ten_queries_give_rows(runs):
    setup, *queries = re.findall(r"```python\n(.*?)```", MANUAL.partition("## Ten queries")[2], re.DOTALL)
    names = {}
    exec(setup, names)
    assert len(queries) == 10
    for query in queries:
        *steps, last = re.split(r"\n(?=\w)", query.strip())
        exec("\n".join(steps), names)
        answer = eval(last, names)
        assert isinstance(answer, pd.DataFrame | pd.Series), query
        assert answer.notna().to_numpy().any(), query


def test_the_manual_names_every_column():
    analyses = (ROOT / "docs" / "analyses.md").read_text(encoding="utf-8")
    words = set(re.findall(r"\w+", MANUAL + analyses))
    for name, table in table_schemas().items():
        plain = {re.sub(r"_(std|low|high)$", "", column) for column in table.columns}
        assert {name, *plain} - words == set()
    assert set(Analyses.model_fields) <= words


def test_select_follows_each_runs_own_settings_and_so_does_the_plain_functions_metric(runs):
    spec = runs[0] / "spec.yaml"
    spec.write_text(spec.read_text().replace("metric: relative", "metric: absolute"))
    results = raysearch.load(runs[0])
    for minimum, expected in ((None, "baseline - 10%"), (0, 0)):
        assert results.select(minimum).equals(raysearch.select(results.trials, expected, "absolute"))
    # The edited run keeps the tables that format 1 published, which do not name the model.
    ours, theirs = results.select(metric="relative"), raysearch.load(runs[1]).select()
    assert ours.drop(columns="model").equals(theirs.drop(columns="model"))
    assert list(raysearch.load(runs).select()["run"]) == ["demo"] * 3 + ["other"] * 3
    other = raysearch.load(runs[1]).trials
    assert raysearch.select(other, 0).equals(raysearch.select(other, 0, "relative"))


@pytest.mark.slow
def test_a_subset_of_corruptions_has_its_mean_in_the_summary_and_the_terminal(runs, cli):
    results = raysearch.load(runs[0])
    means = results.corruptions.groupby("family")["accuracy"].mean()[results.summary["family"]]
    assert list(results.summary["corruption_accuracy_subset"]) == pytest.approx(list(means))
    printed = cli("evaluate", runs[0], "--in-process").stdout
    assert "Test corrupted" in printed
    assert f"{means['bass']:.1%}" in printed
