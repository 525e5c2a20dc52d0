"""Every check that comes before any work, so that bad input costs no training. It writes nothing."""

from collections.abc import Sequence
from dataclasses import replace

from raysearch.data.preview import Preview
from raysearch.errors import InputError
from raysearch.evaluation.plan import EvaluationPlan
from raysearch.measure.context import RunContext
from raysearch.pipeline.destination import check_edition_of_run
from raysearch.pipeline.preflight import given_checks, given_models, model_keys
from raysearch.pipeline.preflight.disk import check_room, disk_needed
from raysearch.pipeline.preflight.earlier_run import (
    check_starting_weights,
    explain_rework,
    free_folder,
    inherit,
)
from raysearch.pipeline.preflight.manifest import (
    UNMATCHED,
    corruption_facts,
    describe,
    find_official,
    read_data,
)
from raysearch.pipeline.preflight.profiles import add_profiles, over_budget
from raysearch.pipeline.preflight.rehearsal import rehearse, try_augmentations, try_own_corruptions
from raysearch.pipeline.preflight.settings import checked
from raysearch.results.expected import expected_jobs
from raysearch.results.jobs import score_bytes
from raysearch.results.progress import Watcher
from raysearch.results.run_state import RunState
from raysearch.spec import ORIGINAL, Spec, code
from raysearch.spec.final import Analyses
from raysearch.spec.revisions import current_revisions, revisions_for_scoring
from raysearch.store.description import read_descriptions
from raysearch.store.folder import Folder
from raysearch.store.inputs import with_kept_modules
from raysearch.store.manifest import Manifest
from raysearch.store.run import check_edition, earlier_manifest
from raysearch.tasks.runtime import task_runtime
from raysearch.upgrade import current_edition


def before_run(spec: Spec, folder: Folder, watcher: Watcher) -> tuple[RunContext, Manifest]:
    """Read and check all that a run needs. An audit may be sent to another folder, which the context has."""
    earlier = earlier_manifest(folder)
    check_edition_of_run(spec, folder)
    watcher.note(f"Reading {spec.data.source}.")
    context, manifest = gather(spec, folder)

    free = free_folder(spec, manifest, folder)
    if free is not folder:
        watcher.note(f"{folder} holds another run, so this one goes to {free}.")
        folder = free
        context = replace(context, folder=folder)
        earlier = earlier_manifest(folder)
    check_edition(spec, folder)
    given_checks.check_new_models(context, manifest, earlier)
    if earlier:
        check_starting_weights(spec, folder, earlier, manifest)
        inherit(manifest, earlier, keep_analyses=spec.final.analyses is None)
        explain_rework(spec, folder, earlier, manifest, watcher)

    _introduce(spec, manifest, earlier, watcher)
    add_profiles(context, manifest, watcher.note)
    for sentence in over_budget(spec, manifest):
        watcher.note(sentence)
    if not spec.spaces:  # Otherwise this waits until there is something to train.
        rehearse(context)
    return context, manifest


def before_training(context: RunContext, state: RunState, trials: int) -> None:
    """Try each kind of work once, and see that this many trials and the final stage fit on the disk."""
    scores = score_bytes(state, trials, expected_jobs(state))
    weight_bytes = rehearse(context)
    check_room(context.folder, disk_needed(trials, weight_bytes) + scores)


def before_final_stage(
    saved: RunState, watcher: Watcher, trials: Sequence[str], analyses: Analyses | None
) -> tuple[RunContext, Manifest]:
    """For more measurements of a saved run, whose data, code and models must be as they were."""
    context, manifest = gather(with_kept_modules(saved.folder, saved.spec), saved.folder)
    _check_unchanged(saved, manifest)

    inherit(manifest, saved.manifest, keep_analyses=True)
    manifest.exhausted = saved.manifest.exhausted
    manifest.left_out = saved.manifest.left_out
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
    explain_rework(saved.spec, saved.folder, saved.manifest, manifest, watcher)
    _introduce(saved.spec, manifest, None, watcher)
    return context, manifest


def _check_unchanged(saved: RunState, manifest: Manifest) -> None:
    """Refuse data, code or weights that are no longer those that the run was trained with."""
    earlier = saved.manifest
    if manifest.data.fingerprints != earlier.data.fingerprints or manifest.code != earlier.code:
        raise InputError(
            f"The data or the code has changed since {saved.folder} was trained. Use `raysearch run`."
        )
    if saved.spec.has_original and manifest.files[ORIGINAL] != earlier.files.get(ORIGINAL):
        raise InputError(
            f"{saved.spec.model.weights} has changed since {saved.folder} was trained. Use `raysearch run`."
        )
    check_starting_weights(saved.spec, saved.folder, earlier, manifest)


def before_plan(spec: Spec, folder: Folder | None = None, *, whole: bool, download: bool) -> Preview:
    """The checks that are quick, on a sample of the images or on the `whole` data.

    Raises `DataAbsent` if the data is not on this machine and is not to be downloaded.
    """
    task = task_runtime(spec.task)
    if whole:
        preview = Preview.of(read_data(spec, folder, download=download))
    else:
        given = given_models.given_by(spec, read_descriptions(spec), download=False)
        preview = task.preview(spec.data, audit=spec.is_audit, given=given)
    with code.no_exit():
        images = checked(spec, preview.stand_in, download=False)
        try_augmentations(spec, images)
        try_own_corruptions(spec, images)
    return replace(preview, stand_in=images)


@code.no_exit()
def gather(spec: Spec, folder: Folder, *, download_corruptions: bool = True) -> tuple[RunContext, Manifest]:
    """Load the user's code, the data and the given models, and check them against the spec."""
    sources = code.collect(spec.functions, spec.code)
    if spec.code:
        code.activate(sources, spec.code)
    given_checks.check_weights_files(spec)

    dataset = checked(spec, read_data(spec, folder))
    descriptions = read_descriptions(spec)
    given_checks.check_original(spec, dataset, descriptions)
    manifest = describe(spec, dataset)
    official = find_official(spec, dataset, download_corruptions)
    context = RunContext(
        folder, spec, dataset, manifest.data, official, sources, {}, descriptions=descriptions
    )
    context = given_models.with_given_models(context)

    manifest.corruptions = corruption_facts(spec, dataset, official)
    if official and not official.layout.is_matched:
        manifest.data.warnings.append(UNMATCHED)
    model_keys.add_references(context, manifest)
    given_checks.check_normalisation(spec)  # After loading, since weights that do not fit come first.
    manifest.starting_weights = model_keys.starting_weight_digests(context, manifest)
    manifest.data.warnings += given_checks.model_warnings(context)
    try_own_corruptions(spec, dataset)
    return context, manifest


def _introduce(spec: Spec, manifest: Manifest, earlier: Manifest | None, watcher: Watcher) -> None:
    data = manifest.data
    corruptions = manifest.corruptions
    sizes = ", ".join(f"{data.sizes[split]:,} {split}" for split in spec.used_splits)
    watcher.note(
        f"Data: {data.name}, {len(data.classes)} classes at {data.shape[1]}×{data.shape[2]}; {sizes}."
    )
    if spec.edition != current_edition():
        watcher.note(
            "This run keeps the defaults and the splits that it began with. A new folder gets today's."
        )
    for warning in data.warnings:
        watcher.warn(warning)
    if earlier and spec.spaces and earlier.data.fingerprints["train"] != data.fingerprints["train"]:
        watcher.warn(
            "The training data differs from the last run's here. Its trials are kept, and not mixed in."
        )
    if corruptions:
        source = f"official {corruptions.name}" if corruptions.source == "official" else "generated"
        watcher.note(f"Corruptions: {source}, {corruptions.images:,} images in each cell.")
