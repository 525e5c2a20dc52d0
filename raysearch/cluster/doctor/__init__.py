"""Whether a machine is fit to run searches, and what to change if it is not."""
