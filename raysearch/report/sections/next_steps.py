"""The first few steps that the advice gives."""

from collections.abc import Sequence

from raysearch.report.advice import Step, audit_steps, search_steps
from raysearch.report.document import Bullets, Item, Section
from raysearch.report.findings import Findings

MOST_STEPS = 3


def search_next_steps(findings: Findings) -> Section:
    return _section(search_steps(findings.run, findings.decision.model))


def audit_next_steps(findings: Findings) -> Section:
    return _section(audit_steps(findings.run, findings.decision.model))


def _section(steps: Sequence[Step]) -> Section:
    items = [Item(step.text, step.command, step.link) for step in steps[:MOST_STEPS]]
    return Section("Next steps", [Bullets(items)] if items else [])
