"""The smallest search of a folder, and what more time adds to it, the most valuable first.

A step changes a plan's values in place. It adds and never takes away, and where the user has removed what
it would change, it does nothing.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from raysearch.spec.shipped import BACKBONES, my_images
from raysearch.spec.values import as_list

Plan = dict[str, Any]
Step = Callable[[Plan], None]

SIZES = (96, 128, 160, 192, 224)
RESNET, MOBILENET, DINO = my_images()["families"][BACKBONES]["model"]
LARGER_BACKBONES = (
    {"timm": "convnext_tiny.fb_in22k_ft_in1k", "pretrained": True},
    DINO | {"transformers": "facebook/dinov2-base"},
)
MIX, PATCH_GAUSSIAN, BASS = "corrupted", "patch_gaussian", "bass"
CONTROL, RUNNER_UP, AUGMENTED_PROBE = "fine_tuned", "runner_up", "augmented_probe"
ATTACKED_IMAGES = 50


def _families() -> dict[str, Plan]:
    families: dict[str, Plan] = my_images()["families"]
    mix = families[MIX]
    families[CONTROL] = {key: value for key, value in mix.items() if key != "augment"}
    families[RUNNER_UP] = mix | {"rank": 2}
    families[AUGMENTED_PROBE] = {"based_on": BACKBONES, "augment": [{"corrupt": {"probability": 1}}]}
    return families


FAMILIES = _families()
"""Each family that a plan can have, as it first enters one."""


def smallest_plan() -> Plan:
    """Probes of two small networks, scored on few images."""
    plan = my_images()
    plan["families"] = {BACKBONES: {"model": [RESNET, MOBILENET]}}
    plan["train"]["epochs"] = 1
    plan["selection"]["corruptions"]["images"] = 15
    plan["final"]["corruptions"]["images"] = 10
    return copy.deepcopy(plan)


def first_steps(saved: Plan | None) -> list[Step]:
    """What a search should have before it takes larger images."""
    return [
        partial(add_backbone, DINO),
        partial(score_more_images, "selection", 30),
        partial(score_more_images, "final", 20),
        partial(add_family, MIX),
        add_augmented_probe,
        partial(add_family, PATCH_GAUSSIAN),
        partial(train_longer, 2, saved),
        partial(train_longer, 3, saved),
        partial(score_more_images, "selection", 45),
        partial(score_more_images, "final", 30),
    ]


def further_steps(saved: Plan | None, *, has_gpu: bool) -> list[Step]:
    larger_backbones = [partial(add_backbone, model) for model in LARGER_BACKBONES if has_gpu]
    return [
        partial(train_longer, 4, saved),
        partial(train_longer, 5, saved),
        partial(train_longer, 6, saved),
        partial(add_family, BASS),
        partial(add_value, PATCH_GAUSSIAN, "width", "60%"),
        partial(train_longer, 8, saved),
        *larger_backbones,
        partial(add_value, PATCH_GAUSSIAN, "sigma", 0.3),
        partial(add_value, BASS, "gamma", 0.25),
        partial(add_value, BASS, "tau", 8),
        partial(add_family, CONTROL),
        add_run_without_feature_loss,
        add_runner_up,
        partial(score_more_images, "selection", 100),
        partial(score_more_images, "final", 100),
        add_repeats,
    ]


def add_backbone(model: Plan, plan: Plan) -> None:
    family = _inside(plan, "families", BACKBONES)
    models = as_list(family.get("model", []))
    if model not in models:
        family["model"] = [*models, dict(model)]


def add_family(name: str, plan: Plan) -> None:
    families = plan.get("families", {})
    if name == BACKBONES:  # A base comes before what is based on it.
        families = {name: copy.deepcopy(FAMILIES[name])} | families
    families.setdefault(name, copy.deepcopy(FAMILIES[name]))
    plan["families"] = families


def add_augmented_probe(plan: Plan) -> None:
    """Where no fine-tuning fits, the last layer can still learn from corrupted images."""
    if MIX not in _inside(plan, "families"):
        add_family(AUGMENTED_PROBE, plan)


def add_runner_up(plan: Plan) -> None:
    if _inside(plan, "families", BACKBONES) and _inside(plan, "families", MIX):
        add_family(RUNNER_UP, plan)


def add_value(family: str, setting: str, value: Any, plan: Plan) -> None:
    """Another value on an axis of the augmentation that the family is named after."""
    for step in _inside(plan, "families", family).get("augment") or ():
        parameters = _inside(step, family)
        values = as_list(parameters.get(setting, []))
        if values and value not in values:
            parameters[setting] = [*values, value]


def add_run_without_feature_loss(plan: Plan) -> None:
    """The feature loss helps a strong backbone and holds a weak one back."""
    if weight := _inside(plan, "train").get("feature_loss"):
        _inside(plan, "families", MIX, "train").setdefault("feature_loss", [weight, 0])


def score_more_images(stage: str, images: int, plan: Plan) -> None:
    """In each cell of the corruptions of `selection` or of `final`."""
    corruptions = _inside(plan, stage, "corruptions")
    if isinstance(corruptions.get("images"), int):
        corruptions["images"] = max(corruptions["images"], images)


def add_repeats(plan: Plan) -> None:
    search = _inside(plan, "search")
    if search.get("confirm") is False:
        search["confirm"] = "pick"


def add_attack(plan: Plan) -> None:
    final = _inside(plan, "final")
    if final.get("attacks") == []:
        final["attacks"] = [{"name": "autoattack", "norm": "Linf", "eps": "1/255", "images": ATTACKED_IMAGES}]


def train_longer(epochs: int, saved: Plan | None, plan: Plan) -> None:
    """The families of a `saved` plan keep their trials, and its two leading ones get longer ones too."""
    shared = _inside(plan, "train")
    if not isinstance(shared.get("epochs"), int) or shared["epochs"] >= epochs:
        return
    if saved and _inside(saved, "train").get("freeze") != "backbone":  # The baseline would train again.
        return
    shared["epochs"] = epochs
    for name in _inside(saved, "families"):
        saved_train = _inside(saved, "families", name, "train")
        if saved_train.get("freeze", "backbone") == "backbone":
            continue
        lengths = as_list(saved_train.get("epochs", _inside(saved, "train")["epochs"]))
        if name in (MIX, PATCH_GAUSSIAN) and all(isinstance(old, int) and old < epochs for old in lengths):
            lengths = [epochs, *lengths]
        _inside(plan, "families", name, "train")["epochs"] = lengths


def _inside(node: Any, *keys: str) -> Plan:
    """The mapping at these keys or, if there is none, an empty one that belongs to nothing."""
    for key in keys:
        node = node.get(key) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}
