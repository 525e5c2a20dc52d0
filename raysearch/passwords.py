"""Passwords and keys inside URIs, which must reach neither the terminal nor the run folder."""

import re

SECRETS = re.compile(
    r"(?<=://)[^\s/:\[]*:(?!\d{1,5}(?:[/?\s]|$))[^\s@]*@(?:[^\s/?@]*@)*"  # user:password@, but not host:port/
    r"|(?:(?<=http://)|(?<=https://))[^\s/:@]+@"  # token@
    r"|(?<=[?&;])(?:[\w-]*(?:password|secret|token|signature|key)[\w-]*|pwd|passwd|sig)=[^\s&;'\"]*[&;]?",
    re.IGNORECASE,
)


def without_passwords(text: str) -> str:
    """Any URI in the text then takes its credentials from the environment."""
    return SECRETS.sub("", text) if "://" in text else text
