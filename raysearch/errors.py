"""The errors that raysearch reports to its user without a traceback."""

from raysearch.passwords import without_passwords


class InputError(ValueError):
    """Something the user gave is wrong. The message names it and says what would be valid. Exit 2."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(without_passwords(str(argument)) for argument in args))


class FatalError(OSError):
    """A fault of the machines that ends the whole run. What was recorded before is intact. Exit 1."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(without_passwords(str(argument)) for argument in args))


class StorageError(FatalError):
    """The run folder could not be written."""


class GpuError(FatalError):
    """A GPU was assigned to the run, and torch cannot compute on it."""


class RequirementNotMet(Exception):
    """The work was done, and its result is not as good as the user asked. Exit 3."""


class Interrupted(KeyboardInterrupt):
    """SIGINT or SIGTERM stopped the run cleanly. Exit 130."""


class ExportWarning(UserWarning):
    """What the user must know of a model that they take out of a run."""


class MissedZ(ExportWarning):
    """The pick that was asked for is only the nearest miss of Z."""


def first_line(error: Exception) -> str:
    """A library's or a user's exception, short enough to quote in a message."""
    return f"{type(error).__name__}: {error}".splitlines()[0][:200]


class RankError(Exception):
    """Another rank met an error, which the message describes."""


class RankLost(Exception):
    """Another rank's process or node is gone."""
