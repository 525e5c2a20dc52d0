"""The tables of what fails and of confidence. They are read from the final stage's scores."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raysearch.evaluation.answers import BINS, Answers, calibration_error, pooled, reject_threshold
from raysearch.evaluation.base import Measured, RunView, add_summary
from raysearch.evaluation.kinds.corruption import CorruptionEvaluation
from raysearch.evaluation.kinds.gaussian import GaussianEvaluation
from raysearch.evaluation.kinds.shifted import ShiftedEvaluation
from raysearch.evaluation.outcomes import class_scores, outcome_of
from raysearch.store.schemas import COUNTS, FLOAT, INT, MODEL_KEY, TEXT, TableBuilder, TableSchema, floats

TABLES = {
    "class_corruptions": TableSchema(
        (*MODEL_KEY, "class_name", "corruption"),
        {"trial_id": TEXT, "family": TEXT, "class_name": TEXT, "corruption": TEXT, **COUNTS},
    ),
    "confusions": TableSchema(
        ("trial_id", "measure", "class_name", "predicted"),
        {"trial_id": TEXT, "measure": TEXT, "class_name": TEXT, "predicted": TEXT, "count": INT},
    ),
    "calibration": TableSchema(
        ("trial_id", "split", "measure", "above"),
        {"trial_id": TEXT, "split": TEXT, "measure": TEXT, "above": FLOAT, **COUNTS, "confidence": FLOAT},
    ),
    "predictions": TableSchema(
        ("trial_id", "measure", "cell", "image"),
        {"trial_id": TEXT, "measure": TEXT, "cell": TEXT, "image": INT, "predicted": INT}
        | {"confidence": FLOAT},
    ),
}
SUMMARY_COLUMNS = floats("ece", "corruption_ece", "reject_threshold")
CONFUSIONS_LISTED = 250


def add_rows(tables: TableBuilder, results: list[Measured], state: RunView) -> None:
    """From the results of every kind, for the models of the final stage."""
    validation: dict[str, Measured] = {}
    tested: dict[tuple[str, str], list[Measured]] = defaultdict(list)
    for result in results:
        evaluation, model, _ = result
        if isinstance(evaluation, GaussianEvaluation) and evaluation.split == "validation":
            validation[model.columns["trial_id"]] = result
        elif model.is_finalist and isinstance(evaluation, GaussianEvaluation | CorruptionEvaluation):
            tested[model.columns["family"], model.columns["trial_id"]].append(result)
        elif model.is_finalist and isinstance(evaluation, ShiftedEvaluation):
            _add_shifted_confusions(tables, result, state)
    settings = state.spec.final.corruptions
    listed = set()
    for (_, trial_id), model_results in tested.items():
        cells = [result for result in model_results if isinstance(result.evaluation, CorruptionEvaluation)]
        clean = [result for result in model_results if isinstance(result.evaluation, GaussianEvaluation)]
        _add_classes(tables, cells, state)
        is_whole = settings and len(cells) == len(settings.names) * len(settings.severities)
        for measure, column, parts in (
            ("clean", "ece", clean),
            ("corruption", "corruption_ece", cells if is_whole else []),
        ):
            answers = [found for measured in parts if (found := Answers.read(measured.scores[0]))]
            if not parts or len(answers) < len(parts):
                continue
            bins = pooled(part_answers.bins for part_answers in answers)
            add_summary(tables, model_results[0].model, **{column: calibration_error(bins)})
            if (trial_id, measure) not in listed:  # Two families can share a trial.
                listed.add((trial_id, measure))
                key = {"trial_id": trial_id, "measure": measure}
                _add_bins(tables, key | {"split": "test"}, bins)
                _add_confusions(tables, key, answers, state.manifest.data.classes)
                _add_predictions(tables, key, parts, answers)
        if trial_id in validation and (chosen_on := Answers.read(validation[trial_id].scores[0])):
            add_summary(tables, model_results[0].model, reject_threshold=reject_threshold(chosen_on.bins))
            _add_bins(
                tables, {"trial_id": trial_id, "split": "validation", "measure": "clean"}, chosen_on.bins
            )


def _images(evaluation: Any, count: int) -> NDArray[np.int64]:
    """Which test image each of the first `count` outcomes is of."""
    window = evaluation.window if isinstance(evaluation, CorruptionEvaluation) else None
    return window.positions(count) if window else np.arange(count)


def _add_classes(tables: TableBuilder, cells: list[Measured], state: RunView) -> None:
    """Each class under each corruption, over its severities. A detector's AP is the mean over those."""
    labels = state.labels("test")
    corruptions = state.manifest.corruptions
    names = state.manifest.data.classes
    scored = defaultdict(list)
    for cell, _, (score,) in cells:
        # Official files may not line up with the test images.
        if labels is not None and corruptions and (corruptions.is_paired or cell.source == "generated"):
            scored[cell.name].append(
                class_scores(outcome_of(score), labels[_images(cell, score.total)], len(names))
            )
    for corruption, severities in scored.items():
        totals, accuracies = map(np.array, zip(*severities, strict=True))
        total = totals.sum(0)
        right = np.nansum(totals * accuracies, axis=0)
        key = {column: cells[0].model.columns[column] for column in MODEL_KEY} | {"corruption": corruption}
        for at in np.flatnonzero(total):
            correct = round(right[at]) if cells[0].scores[0].bits else None
            accuracy = (right[at] if correct is None else correct) / total[at]
            tables.add(
                "class_corruptions",
                key,
                class_name=names[at],
                correct=correct,
                total=total[at],
                accuracy=accuracy,
            )


def _add_bins(tables: TableBuilder, key: dict[str, str], bins: NDArray[Any]) -> None:
    for number, total, correct, confidence in bins.tolist():
        means = {"accuracy": correct / total, "confidence": confidence / total}
        tables.add("calibration", key, means, above=number / BINS, total=total, correct=correct)


def _add_confusions(
    tables: TableBuilder, key: dict[str, str], answers: list[Answers], names: list[str]
) -> None:
    counts: Counter[tuple[int, int]] = Counter()
    for cell_answers in answers:
        counts.update(
            {(label, predicted): count for label, predicted, count in cell_answers.confusions.tolist()}
        )
    for (label, predicted), count in counts.most_common(CONFUSIONS_LISTED):
        tables.add("confusions", key, class_name=names[label], predicted=names[predicted], count=count)


def _add_shifted_confusions(tables: TableBuilder, result: Measured, state: RunView) -> None:
    """Of all the shifted sets together."""
    if answers := Answers.read(result.scores[0]):
        key = {"trial_id": result.model.columns["trial_id"], "measure": "shifted"}
        _add_confusions(tables, key, [answers], state.manifest.data.classes)


def _add_predictions(
    tables: TableBuilder, key: dict[str, str], parts: list[Measured], answers: list[Answers]
) -> None:
    for (evaluation, _, _), (_, _, first) in zip(parts, answers, strict=True):
        cell = "" if key["measure"] == "clean" else f"{evaluation.name}/{evaluation.severity}"
        columns = {name: [text] * len(first) for name, text in (key | {"cell": cell}).items()}
        tables.add_columns(
            "predictions",
            **columns,
            image=_images(evaluation, len(first)),
            predicted=first["predicted"].astype(np.int64),
            confidence=first["confidence"].astype(float),
        )
