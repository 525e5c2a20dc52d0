"""Advice on trials that failed or diverged."""

from collections.abc import Iterator
from typing import Any

from raysearch.report import wording
from raysearch.report.advice.step import Step
from raysearch.report.advice.training import lower_rate_command
from raysearch.report.commands import command
from raysearch.report.inputs import ReportData

FIRST_FAILURE = "first failure"
"""The anchor of the row of the first trial that failed."""


def first_failure(run: ReportData) -> Any:
    """Its row of `trials`, or None."""
    trials = run.tables["trials"]
    return next(trials[trials["status"] == "failed"].itertuples(), None)


def failure_sentence(run: ReportData) -> str:
    """How many trials failed, and the first one's whole cause. Or nothing."""
    first = first_failure(run)
    if first is None:
        return ""
    failed = run.tables["trials"].query("status == 'failed'")["trial_id"].nunique()
    return f"{wording.count(failed, 'trial')} failed. In {first.family}: {first.error}"


def mend_failures(run: ReportData) -> Iterator[Step]:
    if failed := failure_sentence(run):
        text = f"Fix the cause, and run again. {failed}"
        yield Step("trials_failed", text, command(run, "run"), link=FIRST_FAILURE)
    diverged = [family for family, table in run.families.items() if (table["outcome"] == "diverged").all()]
    if diverged:
        text = f"Every configuration of {wording.listing(diverged)} diverged. Try a lower learning rate."
        yield Step("family_diverged", text, lower_rate_command(run))
