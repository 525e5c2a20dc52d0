"""The stages of a run. `stages` is the outline; `arguments`, `publish` and `clean` need no torch."""
