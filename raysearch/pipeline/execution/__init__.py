"""Running trials and jobs: the executor protocol, the worker, and the executor that needs no Ray."""
