"""The outline of a run: preflight, search, final stage, tables and report. Each does what has no record."""

from collections.abc import Sequence

from raysearch.pipeline import preflight
from raysearch.pipeline.driver import Driver
from raysearch.pipeline.execution.executor import ExecutorFactory
from raysearch.pipeline.publish import Published
from raysearch.results.progress import Watcher
from raysearch.results.run_state import RunState
from raysearch.spec import Spec
from raysearch.spec.final import Analyses
from raysearch.store.folder import Folder


def run(spec: Spec, folder: Folder, placement: ExecutorFactory, watcher: Watcher) -> Published:
    """A whole run. An audit is one whose search has no trials."""
    context, manifest = preflight.before_run(spec, folder, watcher)
    with Driver(context, manifest, placement, watcher) as driver:
        driver.search()
        driver.final_stage()
        return driver.publish()


def evaluate(
    saved: RunState,
    placement: ExecutorFactory,
    watcher: Watcher,
    trials: Sequence[str] = (),
    analyses: Analyses | None = None,
) -> Published:
    """The final stage of a saved run, with more `trials` beside the picks, or with `analyses`."""
    context, manifest = preflight.before_final_stage(saved, watcher, trials, analyses)
    with Driver(context, manifest, placement, watcher) as driver:
        driver.final_stage()
        return driver.publish()
