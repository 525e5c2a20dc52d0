"""The cost of selection and of the report, on a simulated run. The report's tests use `simulate` too."""

import hashlib
import resource
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.process import fresh_process
from raysearch.report import write_up
from raysearch.results.tables import table_schemas
from raysearch.selection.rule import select
from raysearch.selection.uncertainty import configurations
from raysearch.spec import Spec, load_spec
from raysearch.spec.corruptions import BENCHMARK, SEVERITIES
from raysearch.store.manifest import CorruptionFacts, DataFacts, Manifest

Row = dict[str, Any]


class Simulation:
    """Tables of a made-up run, in which stronger augmentation trades clean accuracy for robustness."""

    def __init__(self, spec: Spec, images: int) -> None:
        self.spec, self.images = spec, images
        self.random = np.random.default_rng(0)
        self.difficulty = self.random.standard_normal(images)
        self.rows: dict[str, list[Row]] = defaultdict(list)
        self.strength: dict[str, float] = {}

    def table(self, name: str) -> pd.DataFrame:
        """With the types that it would have after a trip through Parquet."""
        declared = pa.Table.from_pylist(self.rows[name], pa.schema(table_schemas()[name].columns)).to_pandas()
        return declared.join(pd.DataFrame([row.get("settings", {}) for row in self.rows[name]]))

    def score(
        self, trial_id: str, split: str, measure: str, cell: str, skill: float, images: int | None = None
    ) -> Row:
        right = (0.9 * self.difficulty + 0.44 * self.random.standard_normal(self.images) < skill)[:images]
        key = {"trial_id": trial_id, "split": split, "measure": measure, "cell": cell}
        self.rows["outcomes"].append(key | {"total": len(right), "bits": np.packbits(right).tobytes()})
        return {"correct": int(right.sum()), "total": len(right), "accuracy": right.mean()}

    def accuracies(self, trial_id: str, split: str) -> tuple[float, float]:
        strength, noisy = self.strength[trial_id], []
        clean = 1.3 - 0.35 * strength**3
        for sigma in self.spec.selection.sigmas:
            counts = self.score(trial_id, split, "gaussian", f"{sigma:g}", clean - sigma * (3 - 2 * strength))
            key = {"trial_id": trial_id, "split": split, "sigma": sigma}
            self.rows["gaussian"].append(key | counts | {"top_class_share": 0.3})
            noisy.append(counts["accuracy"])
        return self.score(trial_id, split, "clean", "", clean)["accuracy"], float(np.mean(noisy))

    def train(self, status: Callable[[Row], str]) -> None:
        for family, space in self.spec.spaces.items():
            points = list(space.points())
            for index, point in enumerate(points):
                configuration = space.at(point).in_pixels(32)
                config_id = hashlib.sha256(configuration.model_dump_json().encode()).hexdigest()[:12]
                shared = {
                    "family": family,
                    "config_id": config_id,
                    "label": configuration.label(self.spec.train),
                }
                shared["settings"] = {axis.column: configuration.settings[axis.column] for axis in space.axes}
                for seed in self.spec.seeds:
                    row = shared | {"trial_id": f"{config_id}-{seed}", "seed": seed}
                    self.strength[row["trial_id"]] = (index + 1) / len(points) * (family != "baseline")
                    self.rows["trials"].append(row | self.trial(row["trial_id"], status(row)))

    def trial(self, trial_id: str, status: str) -> Row:
        split = self.spec.selection.split
        row = {"status": status, "split": split, "eligible": True, "train_seconds": 60.0, "device": "cpu"}
        if status != "completed":
            return row | {"error": f"{status} in epoch 2"}
        for epoch in range(1, 9):
            loss = 2 / epoch**1.5 + self.strength[trial_id] / 3
            self.rows["epochs"].append({"trial_id": trial_id, "epoch": epoch, "loss": loss})
        clean, noisy = self.accuracies(trial_id, split)
        strength = self.strength[trial_id]
        if scored := self.spec.selection.scored_corruptions:
            cells = [
                self.score(
                    trial_id,
                    split,
                    "selection_corruption",
                    f"{name}/{severity}",
                    strength - severity / 5,
                    scored.images,
                )
                for name in scored.names
                for severity in scored.severities
            ]
            row["selection_corruption_accuracy"] = np.mean([cell["accuracy"] for cell in cells])
        if self.spec.data.shifted:
            row["selection_shifted_accuracy"] = self.score(
                trial_id, "shifted_validation", "shifted", "", strength
            )["accuracy"]
        return row | {
            "clean_accuracy": clean,
            "gaussian_accuracy": noisy,
            "relative_robustness": noisy - clean,
        }

    def evaluate(self, trial: Row) -> None:
        trial_id, final = trial["trial_id"], self.spec.final
        model, strength = trial | {"selected": True, "reference": False}, self.strength[trial_id]
        scores = trial["clean_accuracy"], trial["gaussian_accuracy"]
        clean, noisy = scores if trial["split"] == "test" else self.accuracies(trial_id, "test")
        self.rows["summary"].append(model | {"test_accuracy": clean, "test_gaussian_accuracy": noisy})
        if self.spec.data.shifted:
            counts = self.score(trial_id, "shifted_test", "shifted", "", strength)
            self.rows["summary"][-1]["shifted_accuracy"] = counts["accuracy"]
            self.rows["shifted"] += [
                model | counts | {"set": name, "split": "test"} for name in self.spec.data.shifted
            ]
        severities = final.corruptions.severities if final.corruptions else ()
        for index, name in enumerate(final.corruptions.names if final.corruptions else ()):
            corruption = model | {"corruption": name, "benchmark": name in BENCHMARK, "source": "generated"}
            for severity in severities:
                skill = 1.2 - severity * (0.3 - 0.3 * strength / (1 + index))
                counts = self.score(trial_id, "test", "corruption", f"{name}/{severity}", skill)
                self.rows["corruptions"].append(corruption | counts | {"severity": severity})
            error = 1 - np.mean([row["accuracy"] for row in self.rows["corruptions"][-len(severities) :]])
            self.rows["corruption_errors"].append(corruption | {"error": error})
        for attack in final.attacks:
            for eps in attack.eps:
                row = attack.model_dump() | {
                    "attack": attack.name,
                    "eps": eps,
                    "evaluation_id": f"{attack.name}{eps}",
                }
                counts = self.score(
                    trial_id, "test", "attack", row["evaluation_id"], 1 - eps * 255 + strength / 3
                )
                self.rows["attacks"].append(
                    model | row | counts | {"threat_model": "input", "standard": True}
                )


def simulate(
    spec: Spec,
    images: int = 300,
    status: Callable[[Row], str] = lambda trial: "completed",
    final: bool = True,
) -> tuple[Spec, Manifest, dict[str, pd.DataFrame]]:
    """The arguments of `write_up`. `status` says how each trial ends."""
    run, settings = Simulation(spec, images), spec.selection
    run.train(status)
    selection = select(run.table("trials"), settings.min_clean_accuracy, settings.metric)
    for trial in run.rows["trials"]:
        if final and trial["config_id"] in set(selection["config_id"]):
            run.evaluate(trial)
    splits = ("validation", "test", "shifted_validation", "shifted_test")
    run.rows["labels"] = [
        {"split": split, "image": i, "label": i % 10} for split in splits for i in range(images)
    ]
    tables = {name: run.table(name) for name in table_schemas()} | {"selection": selection}
    errors = tables["corruption_errors"]
    baseline = errors[errors["family"] == "baseline"].groupby("corruption")["error"].mean()
    errors["ce"] = errors["error"] / baseline.reindex(errors["corruption"]).to_numpy()
    summary, tested = tables["summary"], spec.final.corruptions
    means = errors.groupby("trial_id")[["ce", "error"]].mean().reindex(summary["trial_id"])
    summary["corruption_accuracy_subset"] = 1 - means["error"].array
    if tested and (tested.names, tested.severities) == (BENCHMARK, SEVERITIES):
        summary["mce"], summary["corruption_accuracy"] = means["ce"].array, 1 - means["error"].array
    sizes = {"train": 10 * images} | dict.fromkeys(splits[:2], images)
    data = DataFacts(
        name="simulated",
        classes=list("0123456789"),
        shape=(3, 32, 32),
        mean=[],
        std=[],
        sizes=sizes,
        fingerprints={},
    )
    corruptions = CorruptionFacts(source="generated", fingerprint="", images=images)
    return (
        spec,
        Manifest(updated="2026-01-01T00:00:00Z", versions={}, data=data, corruptions=corruptions),
        tables,
    )


def thousand_trials(images: int, thousands: int = 1) -> tuple[Spec, Manifest, dict[str, pd.DataFrame]]:
    noise = {"width": list(range(1, 25 * thousands + 1)), "sigma": [step / 20 for step in range(1, 21)]}
    bass = {"tau": list(range(1, 25 * thousands + 1)), "gamma": [step / 20 for step in range(1, 21)]}
    families = {
        name: {"augment": [{name: axes}]} for name, axes in (("patch_gaussian", noise), ("bass", bass))
    }
    settings = ["selection.metric=relative", "search.confirm=false"]
    return simulate(load_spec({"data": {"source": "cifar10"}, "families": families}, settings), images)


def peak_gigabytes() -> float:
    """The peak memory of a process that makes the tables of 10,000 trials, and then their report."""
    write_up(*thousand_trials(5000, thousands=10))
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    )


def measure() -> dict[str, float]:
    with fresh_process() as fresh:
        peak = fresh.submit(peak_gigabytes).result()
    spec, manifest, tables = thousand_trials(5000)
    trials = tables["trials"]
    many = pd.concat([trials.assign(config_id=trials["config_id"] + str(copy)) for copy in range(100)])
    clock = [time.process_time()]
    select(many)
    clock.append(time.process_time())
    configurations(trials, tables["outcomes"], tables["labels"], spec.selection)
    clock.append(time.process_time())
    page = write_up(spec, manifest, tables).files["report.html"]
    clock.append(time.process_time())
    selecting, resampling, rendering = np.diff(clock).tolist()
    return {
        "select, 100,000 trials (CPU s)": selecting,
        "configurations, 1,000 trials × 5,000 images (CPU s)": resampling,
        "report, 1,000 trials × 5,000 images (CPU s)": rendering,
        "report.html, 1,000 trials (MB)": len(page.encode()) / 1e6,
        "report, 10,000 trials × 5,000 images (peak GB)": peak,
    }
