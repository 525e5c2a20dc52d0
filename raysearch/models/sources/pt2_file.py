"""Programs that `torch.export` saved. A module in memory is audited as one."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from pydantic import TypeAdapter, ValidationError
from torch import nn

from raysearch.models.export import ExportedModel
from raysearch.models.pt2 import extra_file, input_sizes, load_program
from raysearch.models.sources.base import ModelSource, Request
from raysearch.spec.recipe import Model
from raysearch.store.interface import Interface

INTERFACE = "raysearch-interface.json"
"""In the file of a module in memory: what the module told of itself."""


class Pt2File(ModelSource):
    def interface(self, model: Model, saved: Collection[str] = (), content: bytes | None = None) -> Interface:
        told = Interface(origins=("its graph",))
        with suppress(ValidationError):
            told = TypeAdapter(Interface).validate_json(extra_file(content or b"", INTERFACE) or b"")
        sizes = input_sizes(content or b"")
        if len(sizes) != 4 or sizes[1] not in (None, 1, 3):  # Trying it says what it takes.
            return told
        _, channels, height, width = sizes
        size = (height, width) if height and width else None
        return replace(told, input=replace(told.input, channels=channels, size=size))

    def build(self, model: Model, request: Request) -> nn.Module:
        program = load_program(request.content or b"", f"reference {model}", trusted=model.trusted)
        return ExportedModel(program)
