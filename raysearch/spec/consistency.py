"""Which steps make the augmented views of the Jensen-Shannon loss, and which steps cannot."""

from collections.abc import Callable

from raysearch.spec.augment import Augmentation, AugMix, leaves

Steps = tuple[Augmentation, ...]


def split_at_loss(steps: Steps, consistency: float) -> tuple[Steps, Steps, float]:
    """The steps that all views share, those that each augmented view gets anew, and the loss's weight."""
    weights = [step.jsd_weight if isinstance(step, AugMix) else 0.0 for step in steps]
    if any(weights) and consistency:
        raise ValueError(
            "`train.consistency` and augmix's `jsd_weight` both ask for the Jensen-Shannon loss; set one to 0"
        )
    if any(weights):
        augmix = weights.index(max(weights))
        return steps[:augmix], steps[augmix:], max(weights)
    if steps and consistency:
        return (), steps, consistency
    return steps, (), 0.0


def check_labels_stay(separate: Steps, mixes_labels: Callable[[Augmentation], bool]) -> None:
    """The loss pulls the views' predictions together, which is wrong if their labels differ."""
    for step in leaves(separate):
        if mixes_labels(step):
            raise ValueError(
                f"{step.title} mixes labels, but the views of the Jensen-Shannon loss must share theirs; "
                "set `train.consistency: 0`, and list it before any augmix"
            )
