"""What to try next, each with its command, and signs that a search answers the wrong question."""

from raysearch.report.advice import below_z, failed_trials, images, scoring, seeds, training
from raysearch.report.advice.next_settings import next_settings
from raysearch.report.advice.step import Step
from raysearch.report.compared_model import ComparedModel
from raysearch.report.inputs import ReportData

__all__ = ["Step", "audit_steps", "search_steps"]


def search_steps(run: ReportData, shipped: ComparedModel | None = None) -> list[Step]:
    """The most useful first."""
    steps = [*failed_trials.mend_failures(run), *images.add_shifted_images(run, shipped)]
    if below_z.is_far_off(run):  # Nothing is worth tuning while the recipe itself falls far short.
        return [*steps, *below_z.far_below_z(run)]
    return [
        *steps,
        *below_z.just_below_z(run),
        *scoring.one_class(run),
        *seeds.one_seed(run),
        *scoring.misled_by_relative(run),
        *training.undertrained(run),
        *seeds.close_call(run),
        *next_settings(run),
    ]


def audit_steps(run: ReportData, shipped: ComparedModel | None = None) -> list[Step]:
    """The most useful first."""
    return [*images.check_inputs(run), *images.add_shifted_images(run, shipped)]
