"""The best search of a folder of images that fits in the user's minutes."""
