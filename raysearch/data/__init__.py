"""Images and labels: read, checked, split, and served in batches of uint8 on a device."""

from raysearch.data.cache import cache_folder
from raysearch.data.dataset import Dataset, prepare
from raysearch.data.sources import check
from raysearch.data.split import ResidentSplit, Split, StreamedSplit

__all__ = ["Dataset", "ResidentSplit", "Split", "StreamedSplit", "cache_folder", "check", "prepare"]
