"""One piece of advice."""

from dataclasses import dataclass
from typing import Literal

StepReason = Literal[
    "trials_failed",
    "family_diverged",
    "lags_on_shifted_set",
    "wrong_inputs",
    # Far below Z
    "train_whole_network",
    "larger_images",
    "recipe_falls_short",
    "some_diverged",
    "accept_lower_z",
    # Just below Z
    "just_below_z",
    "train_longer",
    # The score
    "one_class",
    "misled_by_relative",
    # Luck and training
    "one_seed",
    "close_call",
    "undertrained",
    # A family's settings
    "milder_setting",
    "setting_between",
    "setting_beyond",
]


@dataclass(frozen=True)
class Step:
    reason: StepReason
    text: str
    command: str = ""
    """A whole command to copy."""
    link: str = ""
    """The title of the section that says more, or the `anchor` of a row."""
