"""Detection's names and defaults, and the settings that it refuses. No torch."""

from raysearch.spec.augment import Apr, Augmentation, Corrupt, Custom, Transform, leaves
from raysearch.spec.corruptions import parts_of
from raysearch.spec.data import Columns
from raysearch.spec.problems import KeyPath, SpecError
from raysearch.spec.recipe import Model, RetinaNet, Train
from raysearch.spec.spec import Spec
from raysearch.spec.tasks import TaskSpec, refusal_of_analyses

STEPS = ("patch_gaussian", "gaussian", "cutout", "random_erasing", "bass", "afa", "corrupt")
"""These leave every object where it is."""
MOVING_CORRUPTIONS = ("elastic_transform", "zoom_blur")
TRANSFORMS = (
    *("ColorJitter", "GaussianBlur", "GaussianNoise", "JPEG", "RandomAdjustSharpness", "RandomAutocontrast"),
    *("RandomEqualize", "RandomGrayscale", "RandomInvert", "RandomPosterize", "RandomSolarize"),
)
"""So do these of torchvision's."""
RECIPE = (
    *("adversarial", "balance", "consistency", "crop", "dropblock", "freeze", "head", "label_smoothing"),
    *("feature_loss", "loss", "views"),
)
"""The settings of `train` that are written for a classifier."""
NO_CROP = Train(crop=False)
MIN_IMAGE_SIZE = 64
UNUSABLE = "does not apply to `task: detection`"


def check(spec: Spec) -> None:
    _check_data(spec)
    for path, model in spec.models_by_key():
        _check_model(path, model)
    _check_recipe(("train",), spec.train)
    for family, space in spec.spaces.items():
        for example in space.examples():
            _check_recipe(("families", family, "train"), example.train)
            for step in leaves(example.augment):
                _check_step(("families", family, "augment"), step)
    _check_scoring(spec)


def _check_data(spec: Spec) -> None:
    data = spec.data
    given = {"columns": data.columns != Columns(), "group_by": data.group_by, "stream": not data.stream}
    for key, is_given in given.items():
        if is_given:
            raise SpecError(("data", key), UNUSABLE)
    if data.image_size and data.image_size < MIN_IMAGE_SIZE:
        raise SpecError(("data", "image_size"), f"should be at least {MIN_IMAGE_SIZE}", data.image_size)


def _check_model(path: KeyPath, model: Model) -> None:
    if model.name or model.file or model.transformers:
        advice = (
            f"{model} is no detector; give {{timm: BACKBONE}} for a RetinaNet, {{torchvision: DETECTOR}} "
            "or module:function"
        )
        raise SpecError(path, advice)
    if model.input_size:
        raise SpecError((*path, "input_size"), f"{UNUSABLE}; set data.image_size")
    if model.retinanet != RetinaNet() and not model.timm:
        raise SpecError((*path, "retinanet"), "describes the RetinaNet on a `timm` backbone, and no other")
    if path[0] == "references" and model.timm and not model.weights:
        raise SpecError(path, "timm has backbones and no trained detectors, so this needs `weights`")


def _check_recipe(path: KeyPath, train: Train) -> None:
    for key in RECIPE:
        if getattr(train, key) != getattr(NO_CROP, key):
            raise SpecError((*path, key), f"{UNUSABLE}; remove it")


def _check_step(path: KeyPath, step: Augmentation) -> None:
    if isinstance(step, Transform):
        if step.name not in [f"torchvision.{name}" for name in TRANSFORMS]:
            known = ", ".join(TRANSFORMS)
            raise SpecError(
                path, f"{step.name} may move pixels away from their boxes; use torchvision's {known}"
            )
    elif isinstance(step, Corrupt):
        if moving := [name for name in parts_of(step.names) if name in MOVING_CORRUPTIONS]:
            raise SpecError(
                path, f"{moving[0]} would move pixels away from their boxes; name other corruptions"
            )
    elif not (
        step.kind in STEPS or isinstance(step, Custom) or (isinstance(step, Apr) and step.mode == "pair")
    ):
        known = f"{', '.join(STEPS)}, apr with `mode: pair`, transform or module:function"
        raise SpecError(path, f"{step.kind} would move pixels away from their boxes; use {known}")


def _check_scoring(spec: Spec) -> None:
    selection = spec.selection
    final = spec.final
    if final.attacks:
        raise SpecError(("final", "attacks"), f"{final.attacks[0].name} attacks classifiers, and {UNUSABLE}")
    if final.analyses:
        raise SpecError(("final", "analyses"), refusal_of_analyses(final.analyses.names, spec.task))
    if selection.metric == "pgd":
        raise SpecError(("selection", "metric"), f"attacks classifiers, and {UNUSABLE}", "pgd")
    if selection.accuracy != "overall":
        raise SpecError(("selection", "accuracy"), f"{UNUSABLE}: mAP is already a mean over classes")
    if final.corruptions and final.corruptions.source not in ("auto", "generated"):
        advice = f"{UNUSABLE}, whose corruptions are always generated"
        raise SpecError(("final", "corruptions", "source"), advice, final.corruptions.source)
    if final.corruptions and final.corruptions.normalize_by:
        raise SpecError(("final", "corruptions", "normalize_by"), f"{UNUSABLE}, which has mPC and no mCE")
    if final.balanced_images:
        raise SpecError(("final", "balanced_images"), UNUSABLE)
    if spec.resources.compile:
        raise SpecError(("resources", "compile"), UNUSABLE)


def _describe_images(shape: tuple[int, int, int]) -> str:
    return f"The classes count boxes. Images are brought to {max(shape[1:])} px on the longer side."


DETECTION = TaskSpec(
    runtime="raysearch.tasks.detection.runtime:Detection",
    check=check,
    score="mAP",
    corruption_score="mPC",
    counts_errors=False,
    outcome_bytes=1500,  # With 100 detections, once in a record and once in the table.
    counted="object",
    overview_columns=("map50", "mpc", "rpc"),
    own_evaluations=("boxes",),
    built_in_data=("coco",),
    published_corruptions="images that were corrupted at another size",
    models_preprocess=True,
    describe_images=_describe_images,
    libraries=("pycocotools",),
    defaults={"train": {"crop": False}, "final": {"attacks": []}},
)
