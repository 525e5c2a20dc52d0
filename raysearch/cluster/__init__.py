"""Where work runs: everything that touches Ray, and the checks of each machine."""
