"""What `raysearch plan` prints."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING

from raysearch.cli.printing import ROWS_SHOWN, draw, print_lines
from raysearch.cli.tables import table
from raysearch.passwords import without_passwords
from raysearch.spec import Spec
from raysearch.spec.search import MOST_PICK_SEEDS, Confirm
from raysearch.store.folder import Folder
from raysearch.units import duration

if TYPE_CHECKING:
    from raysearch.pipeline.estimate import Cost
    from raysearch.pipeline.plan import DataSummary, Plan


def show_plan(spec: Spec, folder: Folder, plan: "Plan", cost: "Cost | None", as_json: bool) -> None:
    total = len(plan.trials) + sum(plan.guided.values()) * len(spec.seeds)
    done = sum(trial["done"] for trial in plan.trials)
    repeats = _repeats_to_come(spec, plan) if done < total else 0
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
    print_lines([f"{name}: {line}" for name, line in plan.models.items()])
    if spec.spaces:
        _show_trials(plan)
    print_lines([f"{name} is damaged or missing." for name in plan.damaged])
    source = without_passwords(spec.data.source)
    if spec.audited_models:
        print(f"{spec.name}: an audit of {', '.join(spec.audited_models)} on {source}, in {folder}.")
    else:
        trials = f"{total:,} trials of {spec.model_names} on {source}"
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
        _show_cost(cost)
    for warning in plan.warnings:
        print(f"Warning: {warning}")


def _repeats_to_come(spec: Spec, plan: "Plan") -> int:
    """Of the overall pick and, if a seed changes it, of the baseline. 0 once they are among the trials."""
    are_listed = any(trial["seed"] not in spec.seeds for trial in plan.trials)
    if spec.search.confirm != "pick" or are_listed:
        return 0
    baseline = spec.examples[0]
    configurations = 2 if baseline.depends_on_seed else 1
    return configurations * len(spec.further_seeds)


def _show_trials(plan: "Plan") -> None:
    columns = ("family", "label", "seed", "status")
    rows = [[trial[column] for column in columns] for trial in plan.trials[:ROWS_SHOWN]]
    draw(table(["Family", "Configuration", "Seed", "Status"], rows))
    if len(plan.trials) > ROWS_SHOWN:
        print(f"… and {len(plan.trials) - ROWS_SHOWN:,} more; --json lists them all.")
    print_lines(
        [f"{family}: Optuna will choose {count} configurations." for family, count in plan.guided.items()]
    )


def _show_cost(cost: "Cost") -> None:
    print(f"\nEstimate for this machine, {cost.hardware}:")
    print(f"  Search       {duration(cost.search_seconds, short=True)}")
    final_stage = duration(cost.final_seconds, short=True)
    if cost.analysis_seconds:
        final_stage += f", of which analyses {duration(cost.analysis_seconds, short=True)}"
    print(f"  Final stage  {final_stage}")
    if cost.survivor_seconds:
        added = duration(cost.survivor_seconds / 100, short=True)
        print(f"  AutoAttack   adds {added} for each 1% that survives it")
    print(f"  Disk         {cost.disk_bytes / 1e9:,.2f} GB at most")


def _show_data(data: "DataSummary", spec: Spec) -> None:
    classes = len(data.classes)
    rows = [
        [name, *(f"{counts[number]:,}" for counts in data.counts.values())]
        for number, name in enumerate(data.classes)
    ]
    if classes > ROWS_SHOWN:
        rows[ROWS_SHOWN:] = [[f"… and {classes - ROWS_SHOWN:,} more; --json lists them all"]]
    rows.append([f"All {classes:,} classes", *(f"{sum(counts):,}" for counts in data.counts.values())])
    channels, height, width = data.shape
    about = f"Images are {'grey' if channels == 1 else 'in colour'}, at {height}×{width}."
    if spec.task_spec.counted != "image":
        rows.append(["Images", *(f"{size:,}" for size in data.sizes.values())])
    if spec.task_spec.describe_images:
        about = spec.task_spec.describe_images(data.shape)
    draw(table(["Class", *data.counts], rows, numbers_from=1))
    print(f"\n{about}")
    if data.unopened:
        print(f"That is from a sample. `--estimate` and `run` also check the other {data.unopened:,} images.")
        print("The images themselves decide what is held out, so a run's counts may differ a little.")
    print()
