"""What `plan` can learn and check quickly, with no download."""

import os
from dataclasses import replace

from raysearch.corruptions.catalog import SETS
from raysearch.data.preview import Preview
from raysearch.errors import InputError
from raysearch.pipeline.checks import checked
from raysearch.pipeline.given_models import check_normalisation, check_weights_files
from raysearch.pipeline.rehearse import try_augmentations, try_own_corruptions
from raysearch.spec import Spec, code
from raysearch.training.tasks import task_named


def check_named_things(spec: Spec) -> None:
    """Refuse a function, a file or a reference's name that does not exist."""
    if spec.code:
        code.activate(code.collect(spec.functions, spec.code), spec.code)
    for function in spec.functions:
        code.resolve(function)
        code.code_digest(function, spec.code)
    check_weights_files(spec)
    check_normalisation(spec)
    for name, model in spec.references.items():
        if model.file and not os.path.isfile(model.file):
            raise InputError(f"references.{name}: {model.file} does not exist.")
        task_named(spec.task).check_name(model)
    source = spec.final.corruptions.source if spec.final.corruptions else "auto"
    if source == "official" and spec.data.source not in SETS:
        raise InputError(
            f"final.corruptions.source: only {', '.join(SETS)} have official corruptions. "
            "Use `generated`, or give a folder."
        )
    if source not in ("auto", "official", "generated") and not os.path.isdir(source):
        raise InputError(f"final.corruptions.source: {source} is not a folder.")


@code.no_exit()
def tried_on(spec: Spec, preview: Preview) -> Preview:
    """Put some of the images through the model and the user's functions, and add the warnings."""
    images = checked(spec, preview.stand_in, build=not spec.model.is_on_hub)
    try_augmentations(spec, images)
    try_own_corruptions(spec, images)
    return replace(preview, stand_in=images)
