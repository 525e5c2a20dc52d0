"""The errors that raysearch reports to its user without a traceback."""


class InputError(ValueError):
    """Something the user gave is wrong. The message names it and says what would be valid. Exit 2."""


class StorageError(OSError):
    """The run folder could not be written. What was recorded before is intact. Exit 1."""


class Interrupted(KeyboardInterrupt):
    """SIGINT or SIGTERM stopped the run cleanly. Exit 130."""


class MissedZ(UserWarning):
    """The pick that was asked for is only the nearest miss of Z."""
