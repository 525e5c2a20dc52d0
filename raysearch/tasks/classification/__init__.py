"""The task of giving each image one class."""
