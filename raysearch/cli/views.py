"""What the commands print of a run: its picks, its outcome and its status."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import pandas as pd

from raysearch.api import Results
from raysearch.api.results import Run
from raysearch.cli.printing import draw, json_rows, print_lines
from raysearch.cli.tables import TEST_HEADINGS, finished_table, picks_table, progress_view, table
from raysearch.report.trained_on import final_stage_warning, trained_on_warning
from raysearch.results.progress import LEFT_OUT, Progress
from raysearch.results.requirements import Requirement, judge, sentences
from raysearch.results.run_state import RunState
from raysearch.results.saved import stale_files
from raysearch.results.unfinished import failures, unfinished
from raysearch.spec import BASELINE, Spec
from raysearch.spec.configuration import show
from raysearch.store.lease import live_lease
from raysearch.units import percent

if TYPE_CHECKING:
    from raysearch.pipeline.clean import Cleaning
    from raysearch.pipeline.publish import Published


def warn_of(unfinished: list[str]) -> None:
    for sentence in unfinished:
        print(f"Warning: the run is unfinished. {sentence}", file=sys.stderr)


def show_cleaning(cleaning: "Cleaning") -> None:
    megabytes = sum(cleaning.files.values()) / 1e6
    print(f"Weights that were not picked: {len(cleaning.files):,} files, {megabytes:,.1f} MB.")
    print(f"What stays: the weights of {cleaning.kept:,} trials, shared starts, every table and the report.")


def show_selection(picks: pd.DataFrame, as_json: bool = False) -> None:
    if as_json:
        print(json.dumps(json_rows(picks), indent=2))
    elif picks.empty:
        print("There is no pick: no configuration has completed, or Z is relative and the baseline has not.")
    else:
        draw(picks_table(picks))
        minimum = percent(max(picks["min_clean_accuracy"].iloc[0], 0))
        print(f"\nZ is {minimum}. * marks the pick across families.")
        short = picks.loc[~picks["meets_minimum"], "family"]
        print_lines(
            [
                f"{family} did not reach Z = {minimum}, so its most accurate configuration is shown."
                for family in short
            ]
        )


def show_trained_on(spec: Spec, scored: Any) -> None:
    """`scored` are the settings of the corruptions behind the selection scores that were just shown."""
    if sentence := trained_on_warning(spec, scored.names if scored else ()):
        print(sentence)


def show_outcome(results: Results, published: "Published") -> None:
    """What a run prints at its end: the picks, the attacks, any failures and the verdict."""
    (run,) = results.runs.values()
    if run.spec.spaces:
        _show_picks(results, run.spec)
    given = results.summary[results.summary["reference"].isin([True])]
    if len(given):
        print()
        draw(finished_table(given))
    _show_attacks(results.attacks)
    print_lines(failures(results.trials.to_dict("records")))
    print("", *published.verdict, sep="\n")
    print(f"\nReport: {run.folder}/{published.report}\nTables: {run.folder}/results/")


def show_gate(run: Run, published: "Published", rules: Sequence[Requirement], as_json: bool) -> bool:
    """Each rule's result, as a line or inside the verdict's JSON. Returns whether all are met."""
    judged = judge(rules, run.spec, published.as_json, run.frame("summary")) if rules else []
    lines = list(sentences(judged))
    if rules and published.unfinished:  # What is still to come can change the model, and its figures.
        judged = [rule | {"met": False} for rule in judged]
        lines = [f"NOT MET: {rule.text} (the run is unfinished)." for rule in rules]
    if as_json:
        more = {"requirements": judged, "unfinished": published.unfinished.sentences()}
        print(json.dumps(published.as_json | more | {"report": f"{run.folder}/{published.report}"}, indent=2))
    for sentence in lines:
        print(sentence, file=sys.stderr if as_json else sys.stdout)
    return all(rule["met"] for rule in judged)


def _show_picks(results: Results, spec: Spec) -> None:
    overview = results.overview()
    tested = overview[["family", *(column for column in TEST_HEADINGS if column in overview)]]
    print()
    show_selection(results.selection.merge(tested, on="family"))
    show_trained_on(spec, spec.selection.scored_corruptions)
    if spec.selection.accuracy == "balanced" and spec.final.corruptions:
        print(
            "Test corrupted counts every image alike. The verdict counts every class alike, as selection did."
        )
    if sentence := final_stage_warning(spec):
        print(sentence)
    picked = set(results.selection["family"])
    if picked:
        unpicked = [name for name in spec.spaces if name not in picked and name != BASELINE]
        print_lines([f"{name} has no pick." for name in unpicked])


def _show_attacks(attacks: pd.DataFrame) -> None:
    attacks = attacks[attacks["selected"] | attacks["reference"]]
    if attacks.empty:
        return
    rows = {family: [family] for family in attacks["family"]}
    headings = []
    for _, same in attacks.groupby("evaluation_id", sort=False):
        first = same.iloc[0]
        note = "" if same["standard"].all() else ", non-standard"
        name = f"{first['attack']} {first['norm']} {show(float(first['eps']))}"
        headings.append(f"{name}\n{first['total']:,} images{note}")
        for family, row in rows.items():
            seeds = same[same["family"] == family]
            mark = " after balancing" if (seeds["threat_model"] != "input").any() else ""
            row.append(percent(seeds["accuracy"].mean(), missing="") + mark)
    print()
    draw(table(["Accuracy under attack", *headings], rows.values(), numbers_from=1))


def show_status(state: RunState, as_json: bool) -> None:
    driver = live_lease(state.folder)
    progress = Progress.of(state, driver.running if driver else {})
    missing = unfinished(state).sentences()
    if driver:
        stage = "running"
    else:
        if stale := stale_files(state.folder, state.manifest, is_complete=not missing):
            missing.append(f"Missing or out of date: {', '.join(stale[:5])}. `raysearch report` writes them.")
        stage = "stopped" if missing else "finished"
    problems = failures(row for _, row in state.rows())
    problems += [trial.silence_warning() for trial in progress.running if trial.silent_seconds]
    problems += [f"{name} is damaged or missing." for name in sorted(state.records.damaged)]
    left_out = state.manifest.left_out

    if as_json:
        status = {
            "name": state.spec.name,
            "state": stage,
            "failures": problems,
            "unfinished": missing,
            "left_out": left_out,
            "ended": progress.ended,
            "running": [asdict(trial) for trial in progress.running],
            "left": progress.left,
            "seconds_left": progress.seconds_left,
            "leaders": json_rows(progress.leaders),
        }
        print(json.dumps(status, indent=2))
        return
    if driver:
        print(f"{state.spec.name}: {stage}, in process {driver.pid} on {driver.host}.")
    else:
        print(f"{state.spec.name}: {stage}.")
    draw(progress_view(progress))
    print_lines(problems + missing)
    if left_out:
        print(LEFT_OUT.format(count=len(left_out)))
