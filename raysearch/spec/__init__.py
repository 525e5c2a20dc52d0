"""The search-space file: its settings, how it is read, and the trials it stands for."""

from raysearch.spec.configuration import Configuration
from raysearch.spec.load import SpecSource, dump_spec, load_spec
from raysearch.spec.spec import Spec
from raysearch.spec.threshold import BASELINE, ORIGINAL

__all__ = ["BASELINE", "ORIGINAL", "Configuration", "Spec", "SpecSource", "dump_spec", "load_spec"]
