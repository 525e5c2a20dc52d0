"""The marks beside a figure whose corruptions took part in selection, or in the model's training."""

from collections.abc import Iterable

from raysearch.report.compared_model import ComparedModel
from raysearch.report.inputs import ReportData


def selection_mark(run: ReportData, names: Iterable[str]) -> str:
    """What must be said of a figure over these corruptions, if any of them took part in selection."""
    seen = [name for name in dict.fromkeys(names) if name in run.selected_on]
    if not seen:
        return ""
    which = f"{len(seen)} corruptions" if len(seen) > 2 else " and ".join(seen)
    return f"includes {which}, used in selection"


def trained_on(run: ReportData, model: ComparedModel, names: Iterable[str]) -> list[str]:
    """Those of these tested corruptions that the model's training used."""
    cells = model.rows(run.tables["corruptions"]).reindex(columns=["corruption", "trained_on"])
    seen = set(cells.loc[cells["trained_on"].isin([True]), "corruption"])
    return [name for name in dict.fromkeys(names) if name in seen]


def model_mark(run: ReportData, model: ComparedModel, names: Iterable[str]) -> str:
    """All that must be said of one model's figure over these corruptions."""
    names = list(names)
    marks = []
    if mark := selection_mark(run, names):
        marks.append(mark)
    if seen := trained_on(run, model, names):
        which = f"{len(seen)} of them" if len(seen) > 2 else " and ".join(seen)
        marks.append(f"trained on {which}")
    return "; ".join(marks)


def corruption_mark(run: ReportData, model: ComparedModel, name: str) -> str:
    """The same, beside one corruption's name."""
    marks = []
    if name in run.selected_on:
        marks.append("used in selection")
    if trained_on(run, model, [name]):
        marks.append("trained on")
    return ", ".join(marks)
