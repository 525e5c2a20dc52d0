"""The task of putting a box around each object."""
