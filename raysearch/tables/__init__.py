"""The tables of a run, built from its records. No torch."""
