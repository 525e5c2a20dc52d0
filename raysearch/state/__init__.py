"""Where a run stands: what its spec asks for, which of that has a record, and what is left. No torch."""

from raysearch.state.pending import Unfinished, pending_jobs, unfinished
from raysearch.state.plan import EvaluationPlan
from raysearch.state.progress import Progress, Watcher
from raysearch.state.run_state import RunState

__all__ = ["EvaluationPlan", "Progress", "RunState", "Unfinished", "Watcher", "pending_jobs", "unfinished"]
