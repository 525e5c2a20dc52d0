"""What a run takes over from the one that its folder holds, and what it must do again."""

import contextlib
from collections import Counter
from collections.abc import Iterator

from raysearch.data.decode import Framing
from raysearch.errors import InputError
from raysearch.pipeline.destination import run_folder
from raysearch.results.progress import Watcher
from raysearch.results.run_state import RunState
from raysearch.spec import Spec
from raysearch.spec.revisions import GIVEN_MODELS, Revisions, corrections_since
from raysearch.spec.trial import training_methods
from raysearch.store.folder import Folder
from raysearch.store.manifest import CorruptionFacts, Manifest
from raysearch.store.run import open_run


def free_folder(spec: Spec, manifest: Manifest, folder: Folder) -> Folder:
    """Where a run with this manifest replaces no audit, and an audit no search.

    An audit passes from the usual folder to `runs/<name>_2`, and so on. Any other is refused if taken.
    """
    if spec.is_audit and folder.location == run_folder(spec, None).location:
        return _free_audit_folder(spec, manifest, folder)
    other_run = _taken_by(folder, spec, manifest)
    if other_run:
        raise InputError(f"{folder} holds {other_run}, which this would replace. Choose another --out.")
    return folder


def _free_audit_folder(spec: Spec, manifest: Manifest, usual: Folder) -> Folder:
    folder = usual
    number = 1
    while _taken_by(folder, spec, manifest) or _has_other_models(folder, spec, manifest):
        number += 1
        folder = Folder(f"{usual.location}_{number}")
    return folder


def _saved_run(folder: Folder) -> tuple[Spec, Manifest] | None:
    try:
        return open_run(folder)
    except InputError:  # There is none, or it is damaged and this run writes it again.
        return None


def _taken_by(folder: Folder, spec: Spec, manifest: Manifest) -> str | None:
    """In words, the run in this folder that must not be replaced. None if there is none."""
    run = _saved_run(folder)
    if run is None:
        return None
    saved, earlier = run
    if not saved.is_audit:
        return "a search" if spec.is_audit else None
    if earlier.data.fingerprints["test"] == manifest.data.fingerprints["test"]:
        return None
    if _is_only_reframed(saved, earlier, spec, manifest):
        return None
    return f"an audit of other images, from {saved.data.source}"


def _is_only_reframed(saved: Spec, earlier: Manifest, spec: Spec, manifest: Manifest) -> bool:
    """Whether an audit has the same images, but its models want another size or crop, or more classes."""
    before = earlier.data
    now = manifest.data
    if Framing.of(before) == Framing.of(now) and not set(before.classes) < set(now.classes):
        return False
    if before.test_images:
        return before.test_images == now.test_images
    return saved.data.source == spec.data.source and before.sizes["test"] == now.sizes["test"]


def _has_other_models(folder: Folder, spec: Spec, manifest: Manifest) -> bool:
    """Whether its audit has a model that this one lacks. A rewritten file is still the same model."""
    run = _saved_run(folder)
    if run is None:
        return False
    saved, earlier = run
    for name, model in saved.references.items():
        namesake = spec.references.get(name)
        if namesake and (namesake.path or str(namesake)) == (model.path or str(model)):
            continue
        if manifest.references.get(name) != earlier.references[name]:
            return True
    return False


def inherit(manifest: Manifest, earlier: Manifest, *, keep_analyses: bool) -> None:
    """Take over what earlier commands added to the folder's manifest."""
    manifest.requested = earlier.requested
    manifest.hardware = earlier.hardware
    manifest.planning = earlier.planning
    manifest.decisions = earlier.decisions
    manifest.versions = earlier.versions | manifest.versions
    manifest.starting_weights = earlier.starting_weights | manifest.starting_weights
    manifest.profiles = earlier.profiles | manifest.profiles
    manifest.analyses = earlier.analyses if keep_analyses else None


def explain_rework(
    spec: Spec, folder: Folder, earlier: Manifest, manifest: Manifest, watcher: Watcher
) -> None:
    """Warn of each saved result that no longer counts, with the reason."""
    for sentence in _rescored_models(spec, earlier, manifest):
        watcher.warn(sentence)
    for sentence in _rescored_corruptions(earlier.corruptions, manifest.corruptions):
        watcher.warn(sentence)
    if earlier.revisions != manifest.revisions:
        with contextlib.suppress(InputError):  # A damaged spec.yaml, which this run replaces.
            for sentence in corrections(RunState.open(folder), manifest.revisions):
                watcher.warn(sentence)


def _rescored_models(spec: Spec, earlier: Manifest, manifest: Manifest) -> Iterator[str]:
    reasons = " ".join(corrections_since(earlier.revisions, GIVEN_MODELS))
    is_reframed = spec.is_audit and earlier.data.fingerprints["test"] != manifest.data.fingerprints["test"]
    for name in sorted(spec.finished_models.keys() & earlier.references.keys()):
        has_changed = earlier.references[name] != manifest.references[name]
        if reasons and (has_changed or is_reframed):
            yield f"`{name}` has changed, or how it is fed was corrected, so it is scored again. {reasons}"
        elif has_changed:
            yield f"`{name}` has changed, so it is scored again."
        elif is_reframed:
            yield f"The images are now damaged at another size or crop, so `{name}` is scored again."


def _rescored_corruptions(before: CorruptionFacts | None, now: CorruptionFacts | None) -> Iterator[str]:
    if not (before and now and before.source == now.source == "official"):
        return
    if not before.digests:
        yield "The saved corruption scores are not tied to their files' pixels, so they are redone."
    changed = [name for name, digests in now.digests.items() if before.digests.get(name, digests) != digests]
    if changed:
        yield f"The images of {', '.join(changed)} have changed, so those cells are scored again."


def check_starting_weights(spec: Spec, folder: Folder, earlier: Manifest, manifest: Manifest) -> None:
    """Refuse to mix trials that a model's own files started from different weights."""
    before = earlier.starting_weights
    now = manifest.starting_weights
    has_changed = any(before[key] != now[key] for key in before.keys() & now.keys())
    if has_changed and (folder.sizes("trials") or folder.sizes("starts")):
        names = " or ".join(str(model) for model in spec.trained_models if model.reads_own_files)
        raise InputError(
            f"{names} now starts from other weights than the trials in {folder} did, so a file that it "
            "reads has changed. Put the earlier file back, or choose another --out. A file that is given as "
            "`weights` may change: its trials get ids of their own."
        )


def corrections(saved: RunState, revisions: Revisions) -> Iterator[str]:
    """A sentence for each method of `saved` that `revisions` has moved on from."""
    trials = {entry.trial.trial_id: entry.trial for entry, _ in saved.rows()}
    trained = Counter(method for trial in trials.values() for method in training_methods(trial.configuration))
    planned = (*saved.plan.for_selection, *saved.plan.for_final_stage)
    scored = {method for evaluation in planned for method in saved.plan.methods(evaluation)}
    for method in (*trained, *sorted(scored)):
        if revisions.get(method, 1) <= saved.manifest.revisions.get(method, 1):
            continue
        work = f"its trials ({trained[method]}) train" if method in trained else "its scores are measured"
        reasons = " ".join(corrections_since(saved.manifest.revisions, method))
        yield f"`{method}` has been corrected since this run, so {work} again. {reasons}"
