"""Where a command's work runs."""

from dataclasses import dataclass

from raysearch.errors import InputError


@dataclass(frozen=True)
class Placement:
    """By default, on a private Ray."""

    address: str | None = None
    """A running Ray to join."""
    in_process: bool = False
    callbacks: tuple[object, ...] = ()
    """The user's, for Ray Tune."""

    def __post_init__(self) -> None:
        if self.address and self.in_process:
            raise InputError("--in-process uses no Ray, so it takes no --address. Give one of the two.")
        if self.callbacks and self.in_process:
            raise InputError(
                "Callbacks are Ray Tune's, which in_process does not use. `tracking` works in both."
            )
