import json
import subprocess
import sys

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from raysearch.report import write_up
from raysearch.report.formats import latex, markdown
from raysearch.report.sections.provenance import search_provenance
from raysearch.results.tables import table_schemas, tables_and_bootstrap
from raysearch.selection.rule import select
from raysearch.spec import load_spec
from raysearch.store.folder import Folder
from raysearch.store.records import TrialRecord
from raysearch.store.run import open_run
from tests.report.cases import judged
from tests.support import FORMAT_1, new_state


def words(run, unfinished=()):
    return write_up(*run, unfinished).files["report.md"]


def decided(run, unfinished=()):
    """The verdict's reason code, and the Markdown report, which opens with the same headline."""
    files = write_up(*run, unfinished).files
    found = json.loads(files["results/verdict.json"])
    assert verdict(files["report.md"]).startswith(markdown.escape(found["headline"]))
    return found["reason"], files["report.md"]


def verdict(report):
    """With the figures behind it."""
    first, *others = report.split("\n## ")[1:]
    return first + "".join(part for part in others if part.startswith("Figures"))


def test_the_verdict_gives_the_overall_pick_and_its_test_figures(simulated):
    run = simulated()
    tables = run[2]
    pick = tables["selection"].query("overall").iloc[0]
    figures = tables["summary"].set_index("family").loc[pick.family]

    files = write_up(*run).files

    text = verdict(files["report.md"])
    assert text.count(f"the rule picked {pick.family} ({pick.label}) for the best relative robustness") == 1
    assert f"- Clean accuracy: {figures.test_accuracy:.1%}" in text
    assert f"- Gaussian accuracy: {figures.test_gaussian_accuracy:.1%}" in text
    assert f"| {figures.mce:.3f}" in text and "1 seed" in text
    assert "Below Z by" in files["report.md"] and "Less robust by" in files["report.md"]
    assert f"{figures.test_accuracy * 100:.1f}\\%" in files["results/summary.tex"]
    again = write_up(*run)
    assert files == again.files
    assert all(line.split("  ")[-1].split(": ")[-1] in text for line in again.verdict)


def test_several_seeds_and_test_set_selection_are_stated(simulated):
    text = verdict(words(simulated("seeds=[0, 1, 2]", "selection.split=test", "final.corruptions=null")))
    assert "resamples of these test images and seeds" in text
    assert "95% intervals; selected on them" in text
    assert "1 seed" not in text


def test_only_failures(simulated):
    reason, report = decided(simulated(status=lambda trial: "failed"))
    assert reason == "no_pick" and "11 trials" in verdict(report).splitlines()[0]
    assert "Failed (failed in epoch 2)" in report


def test_no_baseline_for_a_relative_z(simulated):
    reason, report = decided(
        simulated(status=lambda trial: "diverged" if trial["family"] == "baseline" else "completed")
    )
    assert reason == "no_pick"
    assert "relative to the baseline, which has no score" in verdict(report)


def test_no_trials_at_all(simulated):
    spec, manifest, tables = simulated(final=False)
    reason, report = decided(
        (spec, manifest, {name: table[:0] for name, table in tables.items()}), ["11 trials are left."]
    )
    assert reason == "no_pick"
    assert "no trial has finished" in verdict(report)
    assert "Unfinished: 11 trials are left." in verdict(report)


def test_one_configuration(simulated):
    run = simulated(status=lambda trial: "completed" if trial["family"] == "baseline" else "pruned")
    reason, report = decided(run)
    assert reason == "baseline_picked"
    assert "the only eligible configuration" in verdict(report)


def test_a_final_stage_that_stopped_half_way(simulated):
    spec, manifest, tables = simulated()
    for name in ("summary", "corruptions", "corruption_errors", "attacks"):
        tables[name] = tables[name].query("family != 'baseline'").copy()
    tables["summary"]["mce"] = tables["corruption_errors"]["ce"] = float("nan")
    tables["outcomes"] = tables["outcomes"].query("cell != 'fog/3'")

    report = words((spec, manifest, tables))

    assert "| baseline | – | – |" in report
    assert "Δ +" not in report and "Corruption accuracy" not in report
    assert "has not been evaluated" in report


def test_an_undefined_mce_is_explained(simulated):
    spec, manifest, tables = simulated()
    errors = tables["corruption_errors"]
    errors.loc[(errors["family"] == "baseline") & (errors["corruption"] == "fog"), "error"] = 0.0
    tables["summary"]["mce"] = float("nan")
    report = words((spec, manifest, tables))
    assert "CE is undefined for fog" in report
    assert "| Corruption accuracy |" in verdict(report)


def test_a_reference_stands_beside_the_picks(simulated):
    spec, manifest, tables = simulated("final.corruptions=null")
    outside = {"family": "zoo", "config_id": None, "label": None, "selected": False, "reference": True}
    tables["summary"] = pd.concat([tables["summary"], tables["summary"][-1:].assign(**outside)])
    accuracy = tables["summary"]["test_accuracy"].iloc[-1]
    assert f"| zoo (reference) | {accuracy:.1%}" in verdict(words((spec, manifest, tables)))


def test_unusual_attacks_are_labelled_in_every_format(simulated):
    spec, manifest, tables = simulated("final.corruptions=null")
    attacks = tables["attacks"]
    attacks.loc[attacks["family"] == "bass", "threat_model"] = "after_balancing"
    attacks.loc[attacks["family"] == "noise", ["standard", "warnings"]] = [False, "too few classes"]

    files = write_up(spec, manifest, tables).files

    for family, warning in (("bass", "attacked after balancing"), ("noise", "non-standard attack")):
        for text in (verdict(files["report.md"]), files["results/summary.tex"]):
            assert [family in line for line in text.splitlines() if warning in line] == [True]
        assert f'"name": "{family} ({warning})"' in files["report.html"]
    assert "An attack on noise warned: too few classes" in files["report.md"]


def test_training_time_counts_each_shared_start_once(simulated):
    spec, manifest, tables = simulated(final=False)
    tables["starts"] = pd.DataFrame({"start_id": ["a", "b"], "train_seconds": 120.0})
    facts = search_provenance(judged((spec, manifest, tables))).blocks[0].entries
    assert facts["Training time"] == "15 minutes, summed over trials and 2 shared starts"


@pytest.mark.slow
def test_the_tables_of_an_older_version_lack_only_what_is_new():
    spec, manifest = open_run(Folder(FORMAT_1 / "run"))
    tables = {file.stem: pd.read_parquet(file) for file in (FORMAT_1 / "run" / "results").glob("*.parquet")}
    assert "| Accuracy on 2 corruptions |" in words((spec, manifest, tables))


def test_a_real_run_in_which_every_trial_failed(tmp_path):
    state = new_state(tmp_path)
    for entry in list(state.entries()):
        state.records.save_trial(TrialRecord.of(entry.trial, status="failed", error="no such layer"))
    built, _ = tables_and_bootstrap(state)
    tables = {name: built.frame(name) for name in table_schemas()}
    written = write_up(state.spec, state.manifest, tables)
    headline, note, command = written.verdict
    assert json.loads(written.files["results/verdict.json"])["reason"] == "no_pick"
    assert "3 trials" in headline
    assert all(part in note for part in ("3 trials", "baseline", "no such layer"))
    assert command.endswith(": raysearch run RUN")
    assert all(f'{key}first-failure"' in written.files["report.html"] for key in ('href="#', 'id="'))
    assert "Failed (no such layer)" in written.files["report.md"]


def test_analysis_notes_appear_under_why(simulated):
    spec, manifest, tables = simulated(final=False)
    tables["analysis_notes"] = pd.DataFrame(
        {"family": ["bass"], "analysis": "filters", "note": "None to show."}
    )
    assert "## Why\n\n- Filters of bass: None to show." in words((spec, manifest, tables))


@pytest.mark.parametrize(
    "name",
    [
        "<script>",
        "a|b",
        "50%_x",
        "_a_",
        "*a*",
        "`a`",
        "[a](b)",
        "a\\",
        "&amp;",
        "# a",
        "1. a",
        "- a",
        "~~a~~",
    ],
)
def test_a_name_stays_text_in_markdown(name):
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    escaped = markdown.escape(name)
    tokens = parser.parse(f"{escaped}\n\n| {escaped} |\n| --- |\n")
    found = [(child.type, child.content) for token in tokens for child in token.children or ()]
    assert found == [("text", name)] * 2


def test_a_name_stays_text_in_latex(simulated):
    assert latex.escape("[a]\\b{σ}~^#$&") == (
        r"{[}a{]}\textbackslash{}b\{$\sigma$\}\textasciitilde{}\textasciicircum{}\#\$\&"
    )
    families = {"<script> a|b 50%_x": {"augment": [{"cutout": {"width": 8}}]}}
    table = write_up(*simulated("final.corruptions=null", keys={"families": families})).files[
        "results/summary.tex"
    ]
    assert r"\textless{}script\textgreater{} a\textbar{}b 50\%\_x" in table
    assert table.isascii()


@pytest.mark.slow
def test_a_thousand_trials_stay_small_and_need_neither_torch_nor_ray(request):
    script = (
        "import sys; from benchmarks.report import write_up, thousand_trials;"
        "page = write_up(*thousand_trials(100)).files['report.html'];"
        "print(len(page.encode()), *{'torch', 'ray'} & set(sys.modules))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=request.config.rootpath, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    size, *imported = done.stdout.split()
    assert int(size) < 15e6
    assert imported == []


def test_selection_by_pgd_after_balancing_is_labelled(simulated, space):
    _, manifest, tables = simulated(final=False)
    spec, trials = load_spec(space, ["selection.metric=pgd"]), tables["trials"]
    trials["pgd_accuracy"] = trials["gaussian_accuracy"]
    trials["train_balance_threat_model"] = trials["family"].map({"bass": "after_balancing"})
    tables["selection"] = select(trials, spec.selection.min_clean_accuracy, "pgd")
    text = verdict(words((spec, manifest, tables)))
    assert "the best PGD accuracy" in text
    assert "PGD accuracy in bass includes models attacked after balancing." in text


@pytest.mark.parametrize("tested", ["snow", "fog"])
def test_a_warning_of_trained_corruptions_names_the_figure_that_it_concerns(simulated, tested):
    families = {"camera": {"augment": [{"corrupt": {"names": ["fog"]}}]}}
    final = f"final={{corruptions: {{names: [{tested}], severities: [2]}}, attacks: []}}"
    ranked = ("selection.metric=corruptions", "selection.corruptions={names: [fog], severities: [2]}")
    report = words(simulated(final, *ranked, keys={"families": families}))
    assert "camera trained on fog, which the selection score on the validation images includes" in report
    assert ("which the test figure under corruptions includes" in report) == (tested == "fog")
    assert ("No corruption of the test figures was trained on" in report) == (tested == "snow")
