"""The checks of a spec that concern several keys at once. Each raises `SpecError`."""

from raysearch.spec.problems import SpecError
from raysearch.spec.recipe import DEFAULT_MODEL
from raysearch.spec.spec import Spec
from raysearch.spec.threshold import BASELINE, ORIGINAL

MAX_TRIALS = 100_000


def check_spec(spec: Spec) -> None:
    _check_normalize_by(spec)
    if spec.is_audit:
        _check_audit(spec)
    else:
        _check_families(spec)
        _check_search(spec)
        _check_original(spec)
        _check_anchor(spec)
    _check_spread(spec)
    spec.task_spec.check(spec)


def _check_normalize_by(spec: Spec) -> None:
    corruptions = spec.final.corruptions
    if corruptions is None or not corruptions.normalize_by:
        return
    is_baseline = corruptions.normalize_by == BASELINE and not spec.is_audit
    if not is_baseline and corruptions.normalize_by not in spec.finished_models:
        known = ", ".join(spec.finished_models) or "there are none"
        advice = f"should name one of the `references` ({known})"
        raise SpecError(("final", "corruptions", "normalize_by"), advice, corruptions.normalize_by)


def _check_audit(spec: Spec) -> None:
    if spec.model != DEFAULT_MODEL:
        advice = "is not trained without `families`; to score it, list it under `references`"
        raise SpecError(("model",), advice)


def _check_families(spec: Spec) -> None:
    if spec.families.get(BASELINE):
        raise SpecError(("families", BASELINE), "is always the shared `train` recipe; use another name")
    if not spec.families.keys() - {BASELINE} and "model" not in spec.model_fields_set:
        advice = "is empty; give a family to search, a `model` to train, or `references` to audit"
        raise SpecError(("families",), advice)
    for space in spec.spaces.values():
        for axis in space.axes:
            if axis.range and spec.search.method == "grid":
                raise SpecError(axis.path, "a range needs `search.method: optuna`; a grid takes a list")
    trials = spec.trial_count
    if trials > MAX_TRIALS:
        advice = f"make {trials:,} trials, over the limit of {MAX_TRIALS:,}; try `search.method: optuna`"
        raise SpecError(("families",), advice)
    for space in spec.spaces.values():
        space.check()


def _check_search(spec: Spec) -> None:
    if len(set(spec.seeds)) < len(spec.seeds):
        raise SpecError(("seeds",), "should not repeat a seed", list(spec.seeds))
    if spec.model.file:
        raise SpecError(("model",), "an exported model cannot be trained; list it under `references`")
    if spec.selection.split == "validation" and not spec.data.validation:
        raise SpecError(("data", "validation"), "leaves nothing to select on; set `selection.split: test`", 0)
    if spec.selection.metric == "shifted" and not spec.data.shifted:
        advice = "needs `data.shifted`, such as {night: night_photos/}"
        raise SpecError(("selection", "metric"), advice, "shifted")
    if spec.search.early_stopping:
        _check_early_stopping(spec)
    may_ignore_milestones = spec.train.milestones and "schedule" not in spec.train.model_fields_set
    if may_ignore_milestones and all(example.train.schedule != "step" for example in spec.examples):
        raise SpecError(("train", "milestones"), "need `schedule: step`")
    if shared_names := spec.references.keys() & spec.spaces.keys():
        raise SpecError(("references", min(shared_names)), "is also the name of a family")


def _check_early_stopping(spec: Spec) -> None:
    key = ("search", "early_stopping")
    if not spec.data.validation:
        raise SpecError(key, "needs validation images, and `data.validation` is 0")
    if len(spec.seeds) > 1:
        advice = "would stop some seeds of nearly every configuration; use one seed, and `search.confirm`"
        raise SpecError(key, advice)


def _check_original(spec: Spec) -> None:
    z = spec.selection.min_clean_accuracy
    if z.anchor == ORIGINAL and not spec.has_original:
        raise SpecError(("selection", "min_clean_accuracy"), "needs `model.weights`", z)
    for key, names in (("families", spec.families), ("references", spec.references)):
        if spec.has_original and ORIGINAL in names:
            raise SpecError((key, ORIGINAL), "is the name of the model in `model.weights`; use another")


def _check_anchor(spec: Spec) -> None:
    """The family that Z is relative to."""
    z = spec.selection.min_clean_accuracy
    if not z.relative or z.anchor == ORIGINAL:
        return
    key = ("selection", "min_clean_accuracy")
    if z.anchor not in spec.spaces:
        advice = f"should be an accuracy such as 96.5%, or relative to a family: {', '.join(spec.spaces)}"
        raise SpecError(key, advice, str(z))
    if spec.spaces[z.anchor].base:
        advice = f"cannot be relative to {z.anchor}, which is `based_on` a pick that needs Z first"
        raise SpecError(key, advice, str(z))


def _check_spread(spec: Spec) -> None:
    if spec.task_spec.counts_errors:
        return
    for stage, corruptions in (("selection", spec.selection.corruptions), ("final", spec.final.corruptions)):
        if corruptions and corruptions.spread:
            advice = f"does not suit {spec.task_spec.score}, which a few images in a cell would bias"
            raise SpecError((stage, "corruptions", "spread"), advice)
