"""A user's own `module:function`, which tells nothing of its network."""

from torch import nn

from raysearch.models.external import from_function
from raysearch.models.sources.base import ModelSource, Request
from raysearch.spec.recipe import Model


class Function(ModelSource):
    def build(self, model: Model, request: Request) -> nn.Module:
        assert request.classes
        return from_function(str(model), request.classes)
