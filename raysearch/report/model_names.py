"""A trained model as a headline names it: its network, and how that was trained."""

import re
from pathlib import PurePath

from raysearch.report import wording
from raysearch.spec import BASELINE, Configuration, Spec
from raysearch.spec.augment import Augmentation, Custom, OneOf, Transform
from raysearch.spec.recipe import Model, Train

LONGEST_SETTINGS = 40
"""In characters. Longer ones are left to the tables."""
DINOV2 = re.compile(
    r"vit_(small|base|large|giant)_patch14_dinov2(?:\.lvd142m)?|dinov2-(small|base|large|giant)"
)
AUGMENTATION_NAMES = {
    "patch_gaussian": "Patch Gaussian",
    "gaussian": "Gaussian noise",
    "cutout": "Cutout",
    "bass": "BaSS",
    "random_erasing": "Random Erasing",
    "autoaugment": "AutoAugment",
    "augmix": "AugMix",
    "prime": "PRIME",
    "afa": "AFA",
    "apr": "APR",
    "hybrid_augment": "HybridAugment",
    "trivial_augment": "TrivialAugment",
    "rand_augment": "RandAugment",
    "cutmix": "CutMix",
    "corrupt": "corruptions",
}
"""As their papers write them. Any other goes by its name in the spec."""


def model_name(configuration: Configuration, spec: Spec) -> str:
    """Such as `DINOv2-small, fine-tuned with Patch Gaussian (W 16, σ 0.3)`."""
    return f"{network_name(configuration.model)}, {training_name(configuration, spec)}"


def training_name(configuration: Configuration, spec: Spec) -> str:
    """Such as `fine-tuned with Patch Gaussian (W 16, σ 0.3)`."""
    training = configuration.adaptation.title
    if configuration.model.function and configuration.adaptation.from_trained is False:
        training = configuration.adaptation.label  # The user's function may have loaded weights of its own.
    if configuration.augment:
        training += f" with {wording.listing(map(_step_name, configuration.augment))}"
    if settings := _settings(configuration, spec):
        training += f" ({settings})"
    return training


def network_name(model: Model) -> str:
    name = model.model_copy(update={"weights": None}).label
    if dinov2 := DINOV2.fullmatch(name):
        name = f"DINOv2-{dinov2[1] or dinov2[2]}"
    if model.name in ("small", "fast", "fast-wide"):
        name = f"the {name} network"
    if model.weights:
        name += f" from {PurePath(model.weights).name}"
    if isinstance(model.input_size, int):
        name += f" at {model.input_size} px"
    return name


def _step_name(step: Augmentation) -> str:
    if isinstance(step, OneOf):
        return f"a mix of {wording.listing(dict.fromkeys(map(_step_name, step.choices)))}"
    if isinstance(step, Transform):
        return step.name
    if isinstance(step, Custom):
        return step.function
    return AUGMENTATION_NAMES.get(step.kind, step.kind)


def _settings(configuration: Configuration, spec: Spec) -> str:
    """The augmentation's parameters, and where the recipe is not the shared one, as far as they are short."""
    steps = configuration.augment
    parts = []
    if steps:
        parameters = Configuration(augment=steps).label(Train())
        if parameters != steps[0].title and len(parameters) <= LONGEST_SETTINGS:
            parts.append(parameters)
    shared = spec.train.model_copy(update={"freeze": configuration.train.freeze})
    recipe = configuration.replaced(augment=()).label(shared)
    if recipe != BASELINE and len(", ".join([*parts, recipe])) <= LONGEST_SETTINGS:
        parts.append(recipe)
    return ", ".join(parts)
