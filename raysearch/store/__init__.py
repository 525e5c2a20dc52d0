"""The run folder: its files, records and table schemas."""
