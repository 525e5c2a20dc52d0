"""`export --int8`: quantise a model in several ways, choose one on the validation images, and test it."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from raysearch.api.comparison import arguments_for, settings_for_files
from raysearch.api.models import export_metadata, export_seen_images, find_and_load
from raysearch.api.results import Run
from raysearch.cluster.placement import Placement
from raysearch.data.split import to_float
from raysearch.errors import InputError, RequirementNotMet, first_line
from raysearch.evaluation.base import Evaluation, Job
from raysearch.evaluation.kinds.gaussian import GaussianEvaluation
from raysearch.evaluation.models import EvaluatedModel
from raysearch.hardware import Hardware
from raysearch.measure.context import RunContext
from raysearch.measure.evaluator import Evaluator
from raysearch.measure.latency import onnx_latency_ms, size_mb
from raysearch.models import export
from raysearch.models.quantise import METHODS, Images
from raysearch.pipeline import preflight, stages
from raysearch.pipeline.audit_arguments import audit_spec
from raysearch.report.wording import points
from raysearch.results.progress import Watcher
from raysearch.results.run_state import RunState
from raysearch.spec import Configuration
from raysearch.spec.metrics import CLEAN, METRICS, Metric
from raysearch.spec.recipe import Model
from raysearch.spec.values import read_number
from raysearch.store.description import ComparisonSettings
from raysearch.store.folder import Folder
from raysearch.store.inputs import with_kept_modules
from raysearch.store.splits import SeenImages
from raysearch.tasks.runtime import task_runtime
from raysearch.training.trainer import make_augmenter
from raysearch.units import percent

DEFAULT_MAX_LOSS = 0.02
CALIBRATION_IMAGES = 96
SAME_SPEED = 1.2
"""As a ratio of latencies. Two timings of one file can differ by this much."""
ROUNDING = 1e-9
FLOAT, INT8 = "float32", "int8"


@dataclass(frozen=True)
class Int8Export:
    """What `export(int8=True)` wrote, beside the float model."""

    method: str
    """The way of quantising that was kept."""
    size_mb: float
    float_size_mb: float
    latency_ms: float
    float_latency_ms: float
    measures: dict[str, dict[str, float | None]]
    """On the test images, as in a verdict's JSON. Each `difference` is from the float model."""


@dataclass(frozen=True)
class _Candidate:
    """An ONNX file, with its figures on the validation images."""

    method: str
    content: bytes
    latency_ms: float
    accuracies: dict[Metric, float]

    def worst_loss(self, original: "_Candidate") -> float:
        return max(original.accuracies[metric] - accuracy for metric, accuracy in self.accuracies.items())

    def describe(self, original: "_Candidate") -> str:
        figures = [f"{size_mb(self.content):g} MB", f"{self.latency_ms:g} ms"]
        for metric, accuracy in self.accuracies.items():
            figure = f"{metric.title} {percent(accuracy)}"
            if self is not original:
                figure += f" ({points(accuracy - original.accuracies[metric])} points)"
            figures.append(figure)
        return f"{self.method}: {', '.join(figures)}"


def export_int8(
    state: RunState,
    name: str,
    to: str | os.PathLike[str],
    *,
    max_loss: float | str | None,
    force: bool,
    watcher: Watcher,
) -> Int8Export:
    """Write the quickest quantised file of a model that loses no more than `max_loss`.

    Raises:
        InputError: The model cannot be quantised, or the run's data has changed.
        RequirementNotMet: Every way of quantising loses more. Nothing was written.
    """
    allowed_loss = _read_max_loss(max_loss)
    _check_request(state, to)
    export.check_targets(to, force=force)
    trial, model = find_and_load(state, name)
    context = _run_context(state)
    data = state.manifest.data

    watcher.note("Exporting the float model.")
    float_content = export.onnx_bytes(export.for_export(model), data.shape)
    quantised = _quantised_files(float_content, _calibration_images(context, trial.configuration), watcher)

    watcher.note(f"Scoring each file on the {data.sizes['validation']:,} validation images.")
    original = _validate(FLOAT, float_content, state, context)
    watcher.note(f"  {original.describe(original)}")
    candidates = []
    for method, content in quantised.items():
        candidates.append(_validate(method, content, state, context))
        watcher.note(f"  {candidates[-1].describe(original)}")
    chosen = _choose(candidates, original, allowed_loss)

    watcher.note(f"Keeping `{chosen.method}`, and comparing it with the float model on the test images.")
    description = export.describe(data.shape, data.classes, export_metadata(state, trial, model))
    int8_description = description | {"int8": chosen.method}
    int8_content = export.with_description(chosen.content, int8_description)
    files = {FLOAT: export.with_description(float_content, description), INT8: int8_content}
    seen = export_seen_images(state)
    settings = settings_for_files(state.spec)
    measures = _test(files, description, seen, settings, watcher)

    export.check_targets(to, force=force)
    export.write_export(os.fspath(to), int8_content, int8_description, seen, settings)
    return Int8Export(
        method=chosen.method,
        size_mb=size_mb(int8_content),
        float_size_mb=size_mb(files[FLOAT]),
        latency_ms=chosen.latency_ms,
        float_latency_ms=original.latency_ms,
        measures=measures,
    )


def _read_max_loss(given: float | str | None) -> float:
    """A bare 1 or 2 is refused, since it would let every file pass."""
    if given is None:
        return DEFAULT_MAX_LOSS
    try:
        loss = float(read_number(given))
    except (TypeError, ValueError):
        loss = np.nan
    if not 0 <= loss < 1:
        raise InputError(f"--max-loss should be a share below 100%, such as 2% or 0.02, not {given!r}.")
    return loss


def _check_request(state: RunState, to: str | os.PathLike[str]) -> None:
    try:
        task_runtime(state.spec.task).check_export(".onnx")
    except InputError as error:
        raise InputError(f"Only a model with an ONNX file can be quantised. {error}") from None
    if Path(to).suffix.lower() != ".onnx":
        raise InputError(f"--int8 writes an ONNX file, so {os.fspath(to)} should end in .onnx.")
    if state.spec.selection.split != "validation":
        raise InputError("--int8 chooses on validation images, and this run has `selection.split: test`.")


def _run_context(state: RunState) -> RunContext:
    """With the images that the run had."""
    spec = with_kept_modules(state.folder, state.spec)
    context, manifest = preflight.gather(spec, state.folder, download_corruptions=False)
    saved = state.manifest
    if manifest.data.fingerprints != saved.data.fingerprints or manifest.data.shifted != saved.data.shifted:
        raise InputError(
            f"--int8 needs the images that {state.folder} was trained and tested on, and they have changed. "
            "Use `raysearch run` first."
        )
    return context


def _calibration_images(context: RunContext, configuration: Configuration) -> Images:
    """Training images: a third as they are, a third as the model's training saw them, and a third noisy."""
    data = context.data
    generator = torch.Generator().manual_seed(0)
    order = torch.randperm(len(data.train), generator=generator)[:CALIBRATION_IMAGES]
    images, labels, _ = next(
        data.train.training_batches(order, len(order), "cpu", crop=False, seed=0, workers=0)
    )

    augmenter = make_augmenter(configuration.throughout(), data)
    augmenter.reseed(0)
    views, _ = augmenter.labelled(images, labels, generator)
    mixed = to_float(images).contiguous()
    mixed[1::3] = views[-1][1::3]
    noisy = mixed[2::3]
    sigmas = max(context.spec.selection.sigmas) * torch.rand(len(noisy), 1, 1, 1, generator=generator)
    noisy += sigmas * torch.randn(noisy.shape, generator=generator)
    return mixed.clamp(0, 1).numpy()


def _quantised_files(content: bytes, calibration: Images, watcher: Watcher) -> dict[str, bytes]:
    """By the name of each method that works for this model."""
    files = {}
    cause = "most of its weights are not those of convolutions or linear layers"
    for method in METHODS:
        if not method.suits(content):
            continue
        watcher.note(f"Quantising: {method.name}.")
        try:
            files[method.name] = method.apply(content, calibration)
        except Exception as error:
            cause = f"`{method.name}` fails with {first_line(error)}"
            watcher.warn(f"{cause}, so it is left out.")
    if not files:
        raise InputError(f"This model cannot be quantised: {cause}. Export it without --int8.")
    return files


def _robustness_metric(state: RunState) -> Metric:
    """The run's own, unless that needs gradients or would count a loss of clean accuracy as a gain."""
    name = state.spec.selection.metric
    return METRICS["absolute" if name in ("pgd", "relative") else name]


def _validation_evaluations(state: RunState, metric: Metric) -> list[Evaluation]:
    clean = state.plan.clean_and_gaussian
    assert isinstance(clean, GaussianEvaluation)
    if metric.evaluation == clean.kind:
        return [clean]
    of_metric = [
        evaluation for evaluation in state.plan.for_selection if evaluation.kind == metric.evaluation
    ]
    return [replace(clean, sigmas=()), *of_metric]


def _validate(method: str, content: bytes, state: RunState, context: RunContext) -> _Candidate:
    """Time a file, and score it as the run scored its trials."""
    latency_ms = onnx_latency_ms(content, context.data.shape)
    spec = context.spec.model_copy(update={"references": {INT8: Model(file="model.onnx")}})
    context = replace(context, spec=spec, exported={INT8: content}, views={}, interfaces={}, descriptions={})
    evaluator = Evaluator(context, Hardware.here())
    model = EvaluatedModel(method, reference=INT8)
    robustness = _robustness_metric(state)

    outcomes = defaultdict(list)
    for evaluation in _validation_evaluations(state, robustness):
        scores = evaluator.run(Job(evaluation, (model,)))
        for outcome in evaluation.outcomes(scores):
            outcomes[outcome.measure].append(outcome)
    accuracies = {metric: state.mean_accuracy(outcomes[metric.measure]) for metric in (CLEAN, robustness)}
    return _Candidate(method, content, latency_ms, accuracies)


def _choose(candidates: list[_Candidate], original: _Candidate, max_loss: float) -> _Candidate:
    """The quickest that is good enough. Of several as quick, the first, which changes the model least."""
    good = [candidate for candidate in candidates if candidate.worst_loss(original) <= max_loss + ROUNDING]
    if not good:
        figures = "".join(f"\n  {candidate.describe(original)}" for candidate in (original, *candidates))
        raise RequirementNotMet(
            f"Nothing was written: each way of quantising loses over {100 * max_loss:g} points on the "
            f"validation images.{figures}\nExport it without --int8, or allow more with --max-loss."
        )
    quickest = min(candidate.latency_ms for candidate in good)
    return next(candidate for candidate in good if candidate.latency_ms <= SAME_SPEED * quickest)


def _test(
    files: Mapping[str, bytes],
    description: Mapping[str, Any],
    seen: SeenImages | None,
    settings: ComparisonSettings,
    watcher: Watcher,
) -> dict[str, dict[str, float | None]]:
    """The measures that `compare` gives the int8 file against the float one."""
    with tempfile.TemporaryDirectory(prefix="raysearch-int8") as folder:
        paths = [os.path.join(folder, f"{name}.onnx") for name in files]
        for path, content in zip(paths, files.values(), strict=True):
            export.write_export(path, content, description, seen)
        data, overrides = arguments_for(settings, data=None)
        spec = audit_spec(paths, data, overrides=overrides)
        out = os.path.join(folder, "compare")
        published = stages.run(spec, Folder(out), Placement(in_process=True), _ProgressAlone(watcher))
        for sentence in published.unfinished.sentences():
            watcher.warn(f"The comparison is not whole: {sentence}")
        models = Run(out).verdict["models"]
    return next(dict(model["measures"]) for model in models if model["family"] == INT8)


class _ProgressAlone(Watcher):
    """Passes on the comparison's progress and warnings, and not its notes on a folder that will be gone."""

    def __init__(self, watcher: Watcher) -> None:
        super().__init__()
        self._watcher = watcher

    def show_note(self, text: str) -> None:
        return None

    def show_warning(self, text: str) -> None:
        self._watcher.warn(text)

    def final(self, done: int, total: int) -> None:
        self._watcher.final(done, total)
