"""Carrying out the evaluations that `evaluation` plans: the models, the images and the scoring."""
