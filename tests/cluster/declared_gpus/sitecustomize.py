"""On a node's PYTHONPATH, this has Ray's workers take the CPU for the GPUs that the node only declares."""

import sys

if any(part.endswith("default_worker.py") for part in sys.orig_argv[:2]):
    import torch

    from raysearch import hardware

    hardware.assigned_gpu = lambda node: torch.device("cpu")
