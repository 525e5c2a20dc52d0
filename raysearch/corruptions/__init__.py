"""Common Corruptions (Hendrycks and Dietterich): generated for any images, or read from the official sets."""

from raysearch.corruptions.generate import corrupt

__all__ = ["corrupt"]
