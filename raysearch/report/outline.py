"""What the report of a search says and what that of an audit says, each in order."""

from collections.abc import Callable
from dataclasses import dataclass

from raysearch.report import wording
from raysearch.report.audit_decision import decide_audit
from raysearch.report.decision import Decision
from raysearch.report.document import Report, Section, Verdict
from raysearch.report.estimating import measure
from raysearch.report.findings import Findings
from raysearch.report.inputs import AuditData, ReportData, SearchData
from raysearch.report.measures import Measures
from raysearch.report.search_decision import decide_search
from raysearch.report.sections.analyses import why
from raysearch.report.sections.boxes import boxes
from raysearch.report.sections.caveats import audit_caveats, search_caveats
from raysearch.report.sections.confidence import confidence
from raysearch.report.sections.failures import failures_of_every_model, failures_of_shown_model
from raysearch.report.sections.figures import audit_figures, search_figures
from raysearch.report.sections.leaderboard import leaderboard
from raysearch.report.sections.next_steps import audit_next_steps, search_next_steps
from raysearch.report.sections.provenance import audit_provenance, search_provenance
from raysearch.report.sections.robustness import audit_robustness, search_robustness
from raysearch.report.sections.speed import speed
from raysearch.report.sections.tradeoffs import tradeoffs
from raysearch.report.sections.training import training
from raysearch.report.verdict import audit_verdict, search_verdict
from raysearch.spec import Spec


@dataclass(frozen=True)
class Outline:
    """The parts of one kind of report."""

    data: type[ReportData]
    decide: Callable[[ReportData, Measures], Decision]
    subject: Callable[[ReportData], str]
    """What was run, for the line above the verdict."""
    verdict: Callable[[Findings], Verdict]
    sections: list[Callable[[Findings], Section]]
    """In the order of the page. One that has no blocks is left out."""

    def judge(self, run: ReportData) -> Findings:
        measures = measure(run)
        return Findings(run, measures, self.decide(run, measures))

    def write(self, findings: Findings) -> Report:
        """The whole report as blocks, ready for any format."""
        run = findings.run
        sections = [write_section(findings) for write_section in self.sections]
        return Report(
            name=run.spec.name,
            subtitle=f"{run.manifest.data.name} · {self.subject(run)}",
            verdict=self.verdict(findings),
            sections=[section for section in sections if section.blocks],
        )


def _search_subject(run: ReportData) -> str:
    trials = run.tables["trials"]["trial_id"].nunique()
    return f"{run.spec.model_names} · {wording.count(trials, 'trial')}"


def _audit_subject(run: ReportData) -> str:
    return f"an audit of {wording.count(len(run.spec.references), 'model')}"


SEARCH = Outline(
    data=SearchData,
    decide=decide_search,
    subject=_search_subject,
    verdict=search_verdict,
    sections=[
        search_next_steps,
        search_figures,
        speed,
        failures_of_shown_model,
        boxes,
        confidence,
        tradeoffs,
        search_robustness,
        why,
        training,
        leaderboard,
        search_caveats,
        search_provenance,
    ],
)
AUDIT = Outline(
    data=AuditData,
    decide=decide_audit,
    subject=_audit_subject,
    verdict=audit_verdict,
    sections=[
        audit_next_steps,
        audit_figures,
        failures_of_every_model,
        boxes,
        confidence,
        audit_robustness,
        why,
        audit_caveats,
        audit_provenance,
    ],
)


def outline_of(spec: Spec) -> Outline:
    """A run with no space to search is an audit."""
    return SEARCH if spec.spaces else AUDIT
