"""The defaults that have changed, so that a saved run keeps those that it began with.

Each set of defaults is an edition, and a run records its own. To change a default, change it where it is
declared, and add its former value here in a new entry. Ids go on leaving out the values of edition 1.
"""

from typing import Any

FORMER: list[dict[str, dict[str, Any]]] = [
    {"Selection": {"metric": "relative"}, "Search": {"confirm": None}, "Data": {"rules": 1}},
]
"""For edition 1, 2 and so on: the defaults that the next edition changed, by the class that declares them."""


def current_edition() -> int:
    return len(FORMER) + 1


def former_defaults(group: str, edition: int) -> dict[str, Any]:
    """Those of a class of settings that were otherwise in this edition than they are today."""
    defaults: dict[str, Any] = {}
    for changes in reversed(FORMER[edition - 1 :]):
        defaults |= changes.get(group, {})
    return defaults
