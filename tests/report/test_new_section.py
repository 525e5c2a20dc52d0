"""A new section of the report needs one function, and its place in a list."""

from dataclasses import replace

from raysearch.report import outline, write_up
from raysearch.report.document import Row, Section, Table, TableCell
from raysearch.units import percent
from tests.report.cases import comparison, search


def error_rates(findings):
    """Each model's share of wrong answers on the clean test images."""
    clean = findings.measures.accuracy.get("test_accuracy")
    if clean is None:
        return Section("Error rates", [])
    rows = []
    for model, accuracy in zip(findings.run.models, clean.shipped, strict=True):
        cells = [TableCell(model.family), TableCell(percent(1 - accuracy.value))]
        rows.append(Row(cells, chosen=model is findings.decision.model))
    return Section("Error rates", [Table(["Model", "Wrong"], rows)])


def test_a_section_appears_in_every_format_of_the_kind_of_report_that_lists_it(simulated, monkeypatch):
    with_errors = replace(outline.SEARCH, sections=[*outline.SEARCH.sections, error_rates])
    monkeypatch.setattr(outline, "SEARCH", with_errors)
    run = search(simulated, seeds=1)

    files = write_up(*run).files

    section = files["report.md"].split("## Error rates")[1]
    assert "| baseline | 10.0% |" in section and "| **a** | 10.0% |" in section
    assert 'href="#error-rates"' in files["report.html"] and 'id="error-rates"' in files["report.html"]
    assert "Error rates" not in write_up(*comparison(run)).files["report.md"]
    untested = simulated(final=False)
    assert "Error rates" not in write_up(*untested).files["report.md"]
