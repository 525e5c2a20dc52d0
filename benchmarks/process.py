"""A process of its own for each measurement, so that none inherits another's memory or threads."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor


def fresh_process() -> ProcessPoolExecutor:
    """It gets the default start method back, or each DataLoader's workers would import torch anew."""
    spawn = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, spawn, multiprocessing.set_start_method, (None, True))
