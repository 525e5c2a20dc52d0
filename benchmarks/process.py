"""A process of its own for each measurement, so that none inherits another's memory or threads."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor


def _restore_start_method() -> None:
    """A spawned process spawns its own children too, so each DataLoader's workers would import torch anew."""
    multiprocessing.set_start_method(None, force=True)


def fresh_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _restore_start_method)
