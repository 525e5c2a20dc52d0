"""The search-space file: its settings, how it is read, and the trials it stands for."""
