"""The tables of a run, built from its records. No torch."""

from raysearch.moved import moved_names
from raysearch.tables.build import build_tables

__all__ = ["Ledger", "Progress", "Watcher", "build_tables"]
__getattr__ = moved_names(
    __name__,
    Ledger=("raysearch.deprecated.ledger:Ledger", "raysearch.state.RunState"),
    Progress=("raysearch.state:Progress", "raysearch.state.Progress"),
    Watcher=("raysearch.state:Watcher", "raysearch.state.Watcher"),
)
