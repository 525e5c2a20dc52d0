"""Sentences on the families whose training uses a corruption that also scores them."""

from collections.abc import Sequence

from raysearch.report import wording
from raysearch.spec import Spec


def trained_on_warning(spec: Spec, names: Sequence[str]) -> str:
    """Of the corruptions that selection scored, and whether it holds of the test figures too. Or nothing."""
    sentence = _warning(spec, names, f"the selection score on the {spec.selection.split} images")
    if sentence and spec.final.corruptions and not final_stage_warning(spec):
        sentence += " No corruption of the test figures was trained on."
    return sentence


def final_stage_warning(spec: Spec) -> str:
    """Of the final stage's corruptions, or nothing."""
    if not spec.final.corruptions:
        return ""
    return _warning(spec, spec.final.corruptions.names, "the test figure under corruptions")


def _warning(spec: Spec, names: Sequence[str], figure: str) -> str:
    """`names` are the corruptions behind `figure`."""
    families = []
    used: set[str] = set()
    for family, space in spec.spaces.items():
        used_here = {name for name in names if any(example.trained_on(name) for example in space.examples())}
        if used_here:
            families.append(family)
            used |= used_here
    if not families:
        return ""
    trained = [name for name in dict.fromkeys(names) if name in used]
    return (
        f"{wording.listing(families)} trained on {wording.few_corruptions(trained)}, which {figure} includes."
    )
