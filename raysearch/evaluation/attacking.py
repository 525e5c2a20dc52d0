"""One shard of an attack."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from raysearch.attacks import autoattack, cw, pgd
from raysearch.evaluation.scoring import Result
from raysearch.models import Classifier
from raysearch.store.records import pack


def attack_shard(
    model: nn.Module, images: Tensor, labels: Tensor, settings: Mapping[str, Any], threat_model: str
) -> Result:
    """The shard's first position is its seed, so the result does not depend on who runs it, or when."""
    if threat_model == "after_balancing" and isinstance(model, Classifier):
        with torch.no_grad():
            images = model.balance(images)
        model = model.body
    shared = (model, images, labels, settings["norm"], settings["eps"], settings["start"])
    if settings["name"] == "autoattack":
        result = autoattack(*shared, screen=settings["screen"])
    else:
        result = {"pgd": pgd, "cw": cw}[settings["name"]](*shared, steps=settings["steps"])
    details = {"broken_by": result.broken_by, "warnings": result.warnings, "standard": result.standard}
    return {"total": len(labels), "bits": {"": pack(result.robust.cpu())}, "details": details}
