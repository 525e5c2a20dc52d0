"""Common Corruptions (Hendrycks and Dietterich): generated for any images, or read from the official sets."""

from raysearch.corruptions.generate import corrupt
from raysearch.corruptions.official import Official, open_official

__all__ = ["Official", "corrupt", "open_official"]
