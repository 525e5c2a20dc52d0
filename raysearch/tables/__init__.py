"""What a spec asks of a run, what its records already hold, and the tables that follow. No torch."""

from raysearch.tables.build import build_tables
from raysearch.tables.ledger import Ledger
from raysearch.tables.progress import Progress, Watcher

__all__ = ["Ledger", "Progress", "Watcher", "build_tables"]
