"""What each command prints."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import pandas as pd
from rich.console import Console

from raysearch.api import Results
from raysearch.api.results import Run
from raysearch.cli.tables import TEST_HEADINGS, finished_table, picks_table, progress_view, table
from raysearch.passwords import without_passwords
from raysearch.report.wording import final_stage_warning, trained_on_warning
from raysearch.results.progress import LEFT_OUT, Progress, failures, unfinished
from raysearch.results.requirements import Requirement, judge, sentences
from raysearch.results.run_state import RunState
from raysearch.results.saved import stale_files
from raysearch.spec import BASELINE, Spec
from raysearch.spec.configuration import show
from raysearch.spec.search import MOST_PICK_SEEDS, Confirm
from raysearch.store.folder import Folder
from raysearch.store.lease import live_lease
from raysearch.units import duration, percent

if TYPE_CHECKING:
    from raysearch.pipeline.clean import Cleaning
    from raysearch.pipeline.estimate import Cost
    from raysearch.pipeline.plan import DataSummary, Plan
    from raysearch.pipeline.publish import Published

ROWS_SHOWN = 60


def _draw(view: Any) -> None:
    Console(width=None if Console().is_terminal else 160).print(view)


def _records(frame: pd.DataFrame) -> Any:
    return json.loads(frame.to_json(orient="records", double_precision=15))


def _lines(lines: list[str]) -> None:
    for line in lines[:ROWS_SHOWN]:
        print(line)
    if len(lines) > ROWS_SHOWN:
        print(f"… and {len(lines) - ROWS_SHOWN:,} more.")


def warn_of(unfinished: list[str]) -> None:
    for sentence in unfinished:
        print(f"Warning: the run is unfinished. {sentence}", file=sys.stderr)


def show_cleaning(cleaning: "Cleaning") -> None:
    megabytes = sum(cleaning.files.values()) / 1e6
    print(f"Weights that were not picked: {len(cleaning.files):,} files, {megabytes:,.1f} MB.")
    print(f"What stays: the weights of {cleaning.kept:,} trials, shared starts, every table and the report.")


def show_plan(spec: Spec, folder: Folder, plan: "Plan", cost: "Cost | None", as_json: bool) -> None:
    total = len(plan.trials) + sum(plan.guided.values()) * len(spec.seeds)
    done = sum(trial["done"] for trial in plan.trials)
    is_listed = any(trial["seed"] not in spec.seeds for trial in plan.trials)
    may_repeat = spec.search.confirm == "pick" and done < total and not is_listed
    repeats = 0
    if may_repeat:  # Of the overall pick and, if a seed changes it, of the baseline.
        repeats = len(spec.further_seeds) * (2 if spec.examples[0].depends_on_seed else 1)
    if as_json:
        about = {
            "name": spec.name,
            "out": without_passwords(folder.location),
            "total": total,
            "done": done,
            "repeats": repeats,
        }
        records = {"data": plan.data and asdict(plan.data), "estimate": cost and asdict(cost)}
        print(json.dumps(about | vars(plan) | records, indent=2))
        return
    if plan.data:
        _show_data(plan.data, spec)
    _lines([f"{name}: {line}" for name, line in plan.models.items()])
    rows = ([t["family"], t["label"], t["seed"], t["status"]] for t in plan.trials[:ROWS_SHOWN])
    if spec.spaces:
        _draw(table(["Family", "Configuration", "Seed", "Status"], rows))
    if len(plan.trials) > ROWS_SHOWN:
        print(f"… and {len(plan.trials) - ROWS_SHOWN:,} more; --json lists them all.")
    _lines([f"{family}: Optuna will choose {count} configurations." for family, count in plan.guided.items()])
    _lines([f"{name} is damaged or missing." for name in plan.damaged])
    if spec.is_audit:
        print(
            f"{spec.name}: an audit of {', '.join(spec.references)} on "
            f"{without_passwords(spec.data.source)}, in {folder}."
        )
    else:
        trials = f"{total:,} trials of {spec.model_names} on {without_passwords(spec.data.source)}"
        print(f"\n{spec.name}: {trials}, {done:,} done, in {folder}.")
    if repeats:
        print(
            f"To test its gain, the overall pick and the baseline then get {spec.seed_count} seeds each: "
            f"up to {repeats} more trials. If those leave the gain open, both go on to {MOST_PICK_SEEDS} "
            "seeds."
        )
    elif isinstance(spec.search.confirm, Confirm):
        print(f"The leaders are then confirmed with {spec.search.confirm.seeds} seeds each.")
    if cost:
        print(f"\nEstimate for this machine, {cost.hardware}:")
        print(f"  Search       {duration(cost.search_seconds, short=True)}")
        analyses = (
            f", of which analyses {duration(cost.analysis_seconds, short=True)}"
            if cost.analysis_seconds
            else ""
        )
        print(f"  Final stage  {duration(cost.final_seconds, short=True)}{analyses}")
        if cost.survivor_seconds:
            added = duration(cost.survivor_seconds / 100, short=True)
            print(f"  AutoAttack   adds {added} for each 1% that survives it")
        print(f"  Disk         {cost.disk_bytes / 1e9:,.2f} GB at most")
    for warning in plan.warnings:
        print(f"Warning: {warning}")


def _show_data(data: "DataSummary", spec: Spec) -> None:
    classes = len(data.classes)
    rows = [
        [name, *(f"{own[number]:,}" for own in data.counts.values())]
        for number, name in enumerate(data.classes)
    ]
    if classes > ROWS_SHOWN:
        rows[ROWS_SHOWN:] = [[f"… and {classes - ROWS_SHOWN:,} more; --json lists them all"]]
    rows.append([f"All {classes:,} classes", *(f"{sum(own):,}" for own in data.counts.values())])
    channels, height, width = data.shape
    about = f"Images are {'grey' if channels == 1 else 'in colour'}, at {height}×{width}."
    if spec.task_spec.counted != "image":
        rows.append(["Images", *(f"{size:,}" for size in data.sizes.values())])
    if spec.task_spec.describe_images:
        about = spec.task_spec.describe_images(data.shape)
    _draw(table(["Class", *data.counts], rows, numbers_from=1))
    print(f"\n{about}")
    if data.unopened:
        print(f"That is from a sample. `--estimate` and `run` also check the other {data.unopened:,} images.")
        print("The images themselves decide what is held out, so a run's counts may differ a little.")
    print()


def show_selection(picks: pd.DataFrame, as_json: bool = False) -> None:
    if as_json:
        print(json.dumps(_records(picks), indent=2))
    elif picks.empty:
        print("There is no pick: no configuration has completed, or Z is relative and the baseline has not.")
    else:
        _draw(picks_table(picks))
        minimum = percent(max(picks["min_clean_accuracy"].iloc[0], 0))
        print(f"\nZ is {minimum}. * marks the pick across families.")
        short = picks.loc[~picks["meets_minimum"], "family"]
        _lines(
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
    if not run.spec.is_audit:
        _show_picks(results, run.spec)
    if len(given := results.summary[results.summary["reference"].isin([True])]):
        print()
        _draw(finished_table(given))
    _show_attacks(results.attacks)
    _lines(failures(results.trials.to_dict("records")))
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
    return all(each["met"] for each in judged)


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
    unpicked = [name for name in spec.spaces if name not in {*results.selection["family"], BASELINE}]
    _lines([f"{name} has no pick." for name in unpicked if len(results.selection)])


def _show_attacks(attacks: pd.DataFrame) -> None:
    attacks = attacks[attacks["selected"] | attacks["reference"]]
    if attacks.empty:
        return
    rows, headings = {family: [family] for family in attacks["family"]}, []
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
    _draw(table(["Accuracy under attack", *headings], rows.values(), numbers_from=1))


def show_status(state: RunState, as_json: bool) -> None:
    driver = live_lease(state.folder)
    progress, missing = Progress.of(state, driver.running if driver else {}), unfinished(state).sentences()
    if stale := not driver and stale_files(state.folder, state.manifest, not missing):
        missing.append(f"Missing or out of date: {', '.join(stale[:5])}. `raysearch report` writes them.")
    stage = "running" if driver else "stopped" if missing else "finished"
    problems = failures(row for _, row in state.rows())
    problems += [trial.silence_warning() for trial in progress.running if trial.silent_seconds]
    problems += [f"{name} is damaged or missing." for name in sorted(state.records.damaged)]
    left_out = len(state.manifest.left_out)
    if as_json:
        about = {"name": state.spec.name, "state": stage, "failures": problems, "unfinished": missing}
        about["left_out"] = state.manifest.left_out
        lists = {
            "running": [asdict(trial) for trial in progress.running],
            "leaders": _records(progress.leaders),
        }
        print(json.dumps(about | vars(progress) | lists, indent=2))
        return
    print(f"{state.spec.name}: {stage}" + (f", in process {driver.pid} on {driver.host}." if driver else "."))
    _draw(progress_view(progress))
    _lines(problems + missing)
    if left_out:
        print(LEFT_OUT.format(count=left_out))
