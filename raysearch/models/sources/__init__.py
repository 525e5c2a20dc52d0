"""Where models come from. Each source builds a bare network, and tells what it takes and gives."""

from collections.abc import Collection
from dataclasses import replace

from torch import nn

from raysearch.errors import InputError
from raysearch.models.sources.base import ModelSource
from raysearch.models.sources.built_in import BuiltIn
from raysearch.models.sources.function import Function
from raysearch.models.sources.onnx_file import OnnxFile
from raysearch.models.sources.pt2_file import Pt2File
from raysearch.models.sources.timm_library import Timm
from raysearch.models.sources.torchvision_library import Torchvision
from raysearch.models.sources.transformers_library import Transformers
from raysearch.spec.recipe import MODEL_SOURCES, Model
from raysearch.store.interface import Interface, ModelOutput

SOURCES: dict[str, ModelSource] = {
    "name": BuiltIn(),
    "timm": Timm(),
    "torchvision": Torchvision(),
    "transformers": Transformers(),
    "function": Function(),
    "pt2": Pt2File(),
    "onnx": OnnxFile(),
}
"""By a model's key, or its file's ending. Any further entry serves `{library: SOURCE:NAME}`."""


def source_of(model: Model) -> ModelSource:
    if model.file:
        return SOURCES["onnx" if model.is_onnx else "pt2"]
    if model.library:
        return _added_source(model.library)
    given_key = next(key for key in MODEL_SOURCES if getattr(model, key))  # A model sets exactly one.
    return SOURCES[given_key]


def _added_source(library: str) -> ModelSource:
    """For `{library: SOURCE:NAME}`: an entry that was added to `SOURCES`, beyond raysearch's own."""
    name = library.partition(":")[0]
    is_standard = name in (*MODEL_SOURCES, "pt2", "onnx")
    if is_standard or name not in SOURCES:
        raise InputError(
            f"There is no further source of models called `{name}`. Write {{timm: NAME}}, "
            "{torchvision: NAME}, {transformers: NAME} or module:function."
        )
    return SOURCES[name]


def interface_of(model: Model, saved: Collection[str] = (), content: bytes | None = None) -> Interface:
    """What a model takes and gives, as far as its source and its settings tell."""
    source = source_of(model)
    interface = source.interface(model, saved, content)
    if model.weights:
        taken = interface.input
        if model.input_size or not source.frames_own_weights:
            taken = taken.colours()
        if model.mean and model.transformers:  # These weights were not trained on the processor's colours.
            taken = replace(taken, bgr=None)
        interface = replace(interface, input=taken, output=ModelOutput(interface.output.scores))
    return interface.with_settings(model)


def interface_of_module(module: nn.Module) -> Interface:
    """What a network in memory tells of itself, if it is some source's."""
    told = (source.interface_of_module(module) for source in SOURCES.values())
    return next(filter(None, told), Interface(origins=("the module",)))
