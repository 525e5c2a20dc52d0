"""Intervals, chances, corruption errors and mAP, from how each model did on each image."""
