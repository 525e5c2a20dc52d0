"""The kinds of machines that a search can be launched on."""
