"""The stages of a run. `stages` is the outline; only `plan` and `publish` are free of torch."""
