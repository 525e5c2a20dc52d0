"""Making a node's libraries find the pretrained weights that a launch has sent."""

import contextlib
from pathlib import Path

from raysearch.cluster.placement import Launched
from raysearch.cluster.scratch import scratch_folder
from raysearch.models import downloads


def use_sent_weights(launched: Launched) -> None:
    """This process gets caches of links, first to what was sent and then to what the node had before.

    So the node's own caches stay as they are, and the user's code still finds its models in them.
    """
    for cache in downloads.CACHES:
        if cache not in launched.weight_caches:
            continue
        node_cache = downloads.cache_path(cache)
        downloads.move_cache(cache, scratch_folder(launched.launch_id) / cache)
        job_cache = downloads.cache_path(cache)
        job_cache.mkdir(parents=True, exist_ok=True)
        _link_entries(Path(launched.weight_caches[cache]), job_cache)
        _link_entries(node_cache, job_cache)
        if cache == "torch":  # The repositories of `torch.hub.load` lie beside the weights.
            _link_entries(node_cache.parent, job_cache.parent)
    if launched.is_offline:
        downloads.stay_off_the_hub()


def _link_entries(source: Path, target: Path) -> None:
    for entry in source.glob("[!.]*"):
        with contextlib.suppress(FileExistsError):
            (target / entry.name).symlink_to(entry)
