"""The rows of the final-stage tables."""

import base64
from collections import defaultdict
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysearch.spec import BASELINE
from raysearch.spec.evaluations import DATA
from raysearch.spec.final import BENCHMARK, CORRUPTION_GROUPS, CORRUPTIONS, SEVERITIES
from raysearch.statistics.corruption_error import ALEXNET, corruption_errors, mean_errors, mean_over
from raysearch.store.records import Score
from raysearch.tables.finalists import Finalist, finalists
from raysearch.tables.ledger import Ledger, joined
from raysearch.tables.rows import Rows, counts

GROUP_OF = {name: group for group, names in CORRUPTION_GROUPS.items() for name in names}


def add_final_stage(rows: Rows, ledger: Ledger) -> None:
    models = finalists(ledger)
    divisors, divisor_name = _divisors(ledger, models)
    for model in models:
        summary = _test_scores(rows, ledger, model) | _corruptions(rows, ledger, model, divisors)
        if summary:
            settings = model.subject.configuration.settings if model.subject.configuration else {}
            summary["normalized_by"] = divisor_name if "corruption_source" in summary else None
            rows.add("summary", settings, model.columns, summary, label=model.label)
        _attacks(rows, ledger, model)
        if model.leads and (samples := ledger.score(model.subject, ledger.wanted.samples)):
            rows.add(
                "samples", model.columns, label=model.label, png=base64.b64decode(samples.details["png"])
            )
    for analysis in ledger.wanted.analyses:
        for subject, columns in [(DATA, {}), *((m.subject, m.columns) for m in models if m.leads)]:
            if score := ledger.score(subject, analysis):
                _finding(rows, score, columns)


def _test_scores(rows: Rows, ledger: Ledger, model: Finalist) -> dict[str, Any]:
    summary: dict[str, Any] = {}
    if score := ledger.score(model.subject, ledger.wanted.gaussian("test")):
        rows.add_noise(model.columns["trial_id"], "test", score)
        summary["test_accuracy"], summary["test_gaussian_accuracy"] = ledger.noise_scores(score, "test")
        if (labels := ledger.labels("test")) is not None:
            _classes(rows, model, score, labels, ledger.manifest.data.classes)
    if ledger.wanted.balanced and (score := ledger.score(model.subject, ledger.wanted.balanced)):
        summary["balanced_images_accuracy"] = score.correct().mean()
    return summary


def _classes(rows: Rows, model: Finalist, score: Score, labels: NDArray[np.int64], names: list[str]) -> None:
    noisy = np.mean([score.correct(str(sigma)) for sigma in score.settings["sigmas"]], axis=0)
    totals, clean, gaussian = (np.bincount(labels, w, len(names)) for w in (None, score.correct(), noisy))
    for index, (name, total) in enumerate(zip(names, totals, strict=True)):
        shares = {"test_accuracy": clean[index], "test_gaussian_accuracy": gaussian[index]}
        shares = {column: value / total for column, value in shares.items() if total}
        rows.add("classes", model.columns, shares, class_name=name, total=total)


def _accuracies(ledger: Ledger, model: Finalist, condition: str = "") -> dict[str, float]:
    """The mean over the severities, for each corruption that has all five."""
    found = defaultdict(list)
    for cell in ledger.wanted.cells:
        if (score := ledger.score(model.subject, cell)) and condition in score.bits:
            found[cell.settings["name"]].append(score.correct(condition).mean())
    return {name: fmean(values) for name, values in found.items() if len(values) == len(SEVERITIES)}


def _divisors(ledger: Ledger, models: list[Finalist]) -> tuple[dict[str, float], str]:
    """The errors that CE divides by: the baseline's, averaged over its seeds, or a reference's."""
    settings = ledger.spec.final.corruptions
    name = (settings.normalize_by if settings else None) or BASELINE
    seeds = [_accuracies(ledger, model) for model in models if model.columns["family"] == name]
    complete = [
        corruption for corruption in CORRUPTIONS if seeds and all(corruption in seed for seed in seeds)
    ]
    return {corruption: fmean(1 - seed[corruption] for seed in seeds) for corruption in complete}, name


def _corruptions(rows: Rows, ledger: Ledger, model: Finalist, divisors: dict[str, float]) -> dict[str, Any]:
    for cell in ledger.wanted.cells:
        if score := ledger.score(model.subject, cell):
            name, severity, source = (cell.settings[key] for key in ("name", "severity", "source"))
            row = {"corruption": name, "severity": severity, "benchmark": name in BENCHMARK, "source": source}
            if "balanced" in score.bits:
                row["balanced_images_accuracy"] = score.correct("balanced").mean()
            rows.add(
                "corruptions", model.columns, row, counts(score.correct()), evaluation_id=cell.evaluation_id
            )
            rows.add_outcome(
                model.columns["trial_id"], "test", "corruption", f"{name}/{severity}", score.correct()
            )
    accuracies, facts = _accuracies(ledger, model), ledger.manifest.corruptions
    if not accuracies or facts is None:
        return {}
    errors = {name: 1 - accuracy for name, accuracy in accuracies.items()}
    ce = corruption_errors(errors, divisors)
    alexnet = corruption_errors(errors, ALEXNET) if facts.name == "ImageNet-C" else {}
    for name, error in errors.items():
        row = {"corruption": name, "group": GROUP_OF.get(name, "extra"), "benchmark": name in BENCHMARK}
        row |= {"error": error, "ce": ce.get(name), "ce_alexnet": alexnet.get(name)}
        rows.add("corruption_errors", model.columns, row, source=facts.source)
    return {
        "corruption_source": facts.source,
        "corruption_accuracy": mean_over(accuracies, BENCHMARK),
        "corruption_accuracy_19": mean_over(accuracies, CORRUPTIONS),
        "balanced_images_corruption_accuracy": mean_over(_accuracies(ledger, model, "balanced"), BENCHMARK),
        "mce_alexnet": mean_over(alexnet, BENCHMARK),
        **mean_errors(ce),
    }


def _attacks(rows: Rows, ledger: Ledger, model: Finalist) -> None:
    for attack in ledger.wanted.attacks:
        if not (shards := ledger.shards(model.subject, attack)):
            continue
        settings, robust = attack.whole.settings, joined(shards)
        columns = model.columns | {"evaluation_id": attack.whole.evaluation_id}
        warnings = dict.fromkeys(warning for shard in shards for warning in shard.details["warnings"])
        rows.add(
            "attacks",
            columns,
            {key: settings.get(key) for key in ("norm", "eps", "steps", "screen")},
            counts(robust),
            attack=settings["name"],
            threat_model=model.subject.threat_model,
            standard=all(shard.details["standard"] for shard in shards),
            warnings="\n".join(warnings),
        )
        for image, broken_by in enumerate(name for shard in shards for name in shard.details["broken_by"]):
            rows.add("attack_images", columns, image=image, robust=robust[image], broken_by=broken_by)
        rows.add_outcome(columns["trial_id"], "test", "attack", attack.whole.evaluation_id, robust)


def _finding(rows: Rows, score: Score, columns: dict[str, Any]) -> None:
    for name, table in score.details["tables"].items():
        for values in zip(*table.values(), strict=True):
            rows.add(name, columns, dict(zip(table, values, strict=True)))
    if note := score.details["note"]:
        rows.add("analysis_notes", columns, analysis=score.settings["name"], note=note)
