"""spec → search → select → final stage → Parquet → report. Each stage does only what has no record."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import torch

from raysearch.errors import InputError
from raysearch.evaluation.context import RunContext
from raysearch.execution.placement import Placement
from raysearch.pipeline.arguments import free_folder
from raysearch.pipeline.driver import Driver
from raysearch.pipeline.given_models import check_starting_weights
from raysearch.pipeline.misfit import check_fit
from raysearch.pipeline.prepare import gather
from raysearch.pipeline.publish import Published
from raysearch.pipeline.rehearse import rehearse
from raysearch.spec import ORIGINAL, Spec
from raysearch.spec.defaults import current_edition
from raysearch.spec.final import Analyses
from raysearch.spec.revisions import current_revisions, revisions_for_scoring
from raysearch.state import EvaluationPlan, RunState, Watcher
from raysearch.state.corrections import corrections
from raysearch.store.folder import Folder
from raysearch.store.inputs import with_kept_modules
from raysearch.store.manifest import Manifest
from raysearch.store.run import earlier_manifest


def run(spec: Spec, folder: Folder, placement: Placement, watcher: Watcher) -> Published:
    earlier = earlier_manifest(folder)
    watcher.note(f"Reading {spec.data.source}.")
    context, manifest = gather(spec, folder)
    if (free := free_folder(spec, manifest, folder)) is not folder:
        watcher.note(f"{folder} holds another run, so this one goes to {free}.")
        folder, context, earlier = free, replace(context, folder=free), earlier_manifest(free)
    if spec.task == "classification" and spec.defaults > 1:
        _check_new_models(context, manifest, earlier)
    if earlier:
        check_starting_weights(spec, folder, earlier, manifest)
        _inherit(manifest, earlier, keep_analyses=spec.final.analyses is None)
        _explain_rework(spec, folder, earlier, manifest, watcher)
    _introduce(spec, manifest, earlier, watcher)
    with Driver(context, manifest, placement, watcher) as driver:
        if spec.is_audit:
            rehearse(context)
        else:
            driver.search()
        driver.final_stage()
        return driver.publish()


def evaluate(
    saved: RunState,
    placement: Placement,
    watcher: Watcher,
    trials: Sequence[str] = (),
    analyses: Analyses | None = None,
) -> Published:
    """The final stage of a saved run, with more `trials` beside the picks, or with `analyses`."""
    context, manifest = gather(with_kept_modules(saved.folder, saved.spec), saved.folder)
    if (manifest.data.fingerprints, manifest.code) != (saved.manifest.data.fingerprints, saved.manifest.code):
        raise InputError(
            f"The data or the code has changed since {saved.folder} was trained. Use `raysearch run`."
        )
    if saved.spec.has_original and manifest.files[ORIGINAL] != saved.manifest.files.get(ORIGINAL):
        raise InputError(
            f"{saved.spec.model.weights} has changed since {saved.folder} was trained. Use `raysearch run`."
        )
    check_starting_weights(saved.spec, saved.folder, saved.manifest, manifest)
    _inherit(manifest, saved.manifest, keep_analyses=True)
    manifest.exhausted = saved.manifest.exhausted
    manifest.requested = sorted({*manifest.requested, *trials})
    manifest.analyses = analyses or manifest.analyses
    manifest.revisions = revisions_for_scoring(saved.manifest.revisions)
    if manifest.revisions != current_revisions() and saved.records.cleaned & set(trials):
        raise InputError("A cleaned trial cannot be trained again by its old method. Use `raysearch run`.")
    if EvaluationPlan(saved.spec, manifest).for_selection != saved.plan.for_selection:
        raise InputError(
            f"The trials of {saved.folder} must be scored again, since a shifted set has changed or a method "
            "has been corrected. Use `raysearch run`."
        )
    _explain_rework(saved.spec, saved.folder, saved.manifest, manifest, watcher)
    _introduce(saved.spec, manifest, None, watcher)
    with Driver(context, manifest, placement, watcher) as driver:
        driver.final_stage()
        return driver.publish()


def _check_new_models(context: RunContext, manifest: Manifest, earlier: Manifest | None) -> None:
    is_same_data = earlier and (earlier.defaults, earlier.data.fingerprints) == (
        manifest.defaults,
        manifest.data.fingerprints,
    )
    known = earlier.references.values() if earlier and is_same_data else ()
    if new := [name for name, key in manifest.references.items() if key not in known]:
        with torch.random.fork_rng(devices=[]):
            for name in new:
                check_fit(context, name)


def _inherit(manifest: Manifest, earlier: Manifest, *, keep_analyses: bool) -> None:
    manifest.requested, manifest.hardware = earlier.requested, earlier.hardware
    manifest.versions = earlier.versions | manifest.versions
    manifest.starting_weights = earlier.starting_weights | manifest.starting_weights
    manifest.analyses = earlier.analyses if keep_analyses else None


def _explain_rework(
    spec: Spec, folder: Folder, earlier: Manifest, manifest: Manifest, watcher: Watcher
) -> None:
    for name, model in spec.finished_models.items():
        if earlier.references.get(name, manifest.references[name]) != manifest.references[name]:
            resize = (
                ", or did not get its library's resize before"
                if model.pretrained and not model.weights
                else ""
            )
            watcher.warn(f"`{name}` has changed{resize}, so it is scored again.")
    before, now = earlier.corruptions, manifest.corruptions
    if before and now and before.source == now.source == "official":
        if not before.digests:
            watcher.warn(
                "The saved corruption scores are not tied to their files' pixels, so they are redone."
            )
        elif changed := [name for name, own in now.digests.items() if before.digests.get(name, own) != own]:
            watcher.warn(f"The images of {', '.join(changed)} have changed, so those cells are scored again.")
    if earlier.revisions != manifest.revisions:
        with contextlib.suppress(InputError):  # A damaged spec.yaml, which this run replaces.
            for sentence in corrections(RunState.open(folder), manifest.revisions):
                watcher.warn(sentence)


def _introduce(spec: Spec, manifest: Manifest, earlier: Manifest | None, watcher: Watcher) -> None:
    data, corruptions = manifest.data, manifest.corruptions
    sizes = ", ".join(
        f"{data.sizes[split]:,} {split}" for split in (["test"] if spec.is_audit else data.sizes)
    )
    watcher.note(
        f"Data: {data.name}, {len(data.classes)} classes at {data.shape[1]}×{data.shape[2]}; {sizes}."
    )
    if spec.defaults < current_edition():
        watcher.note(
            "This run keeps the defaults and the splits that it began with. A new folder gets today's."
        )
    for warning in data.warnings:
        watcher.warn(warning)
    if earlier and not spec.is_audit and earlier.data.fingerprints["train"] != data.fingerprints["train"]:
        watcher.warn(
            "The training data differs from the last run's here. Its trials are kept, and not mixed in."
        )
    if corruptions:
        source = f"official {corruptions.name}" if corruptions.source == "official" else "generated"
        watcher.note(f"Corruptions: {source}, {corruptions.images:,} images in each cell.")
