"""Networks that take pixels in [0, 1] and return logits: built, loaded from elsewhere, or exported."""

from raysearch.models.build import build_model
from raysearch.models.classifier import Classifier
from raysearch.models.export import export_model
from raysearch.models.reference import load_reference, weights_digest

__all__ = ["Classifier", "build_model", "export_model", "load_reference", "weights_digest"]
