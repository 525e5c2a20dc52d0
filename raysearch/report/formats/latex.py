"""The summary table as a LaTeX `tabular`, for `\\input`."""

from raysearch.report import wording
from raysearch.report.inputs import ComparedModel, ReportData
from raysearch.report.measures import Measure, Measures

SPECIAL = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # After `\\` these would be its arguments.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "–": "--", "−": "$-$"}
    | {"σ": r"$\sigma$", "τ": r"$\tau$", "γ": r"$\gamma$", "ε": r"$\epsilon$", "β": r"$\beta$"}
    | {"α": r"$\alpha$", "∞": r"$\infty$", "×": r"$\times$", "≤": r"$\le$"}
)


def escape(text: str) -> str:
    return " ".join(text.split()).translate(SPECIAL)


def to_latex(run: ReportData, measures: Measures, chosen: ComparedModel | None) -> str:
    columns = [*measures.accuracy.values(), *measures.attacks]
    rows = [
        [model_name(run, model, chosen), *(_figure(column, position) for column in columns)]
        for position, model in enumerate(run.models)
    ]
    header = ["Model", *(escape(column.title) for column in columns)]
    selection = run.spec.selection
    comments = ["Test figures with 95% intervals."]
    if not run.spec.is_audit:
        comments.append(f"Selected on the {selection.split} split, by {selection.accuracy} {run.noun}.")
    return tabular(comments, header, rows)


def model_name(run: ReportData, model: ComparedModel, chosen: ComparedModel | None) -> str:
    name = escape(wording.name(model))
    if model is chosen:
        name = rf"\textbf{{{name}}}"
    if model.reference and not run.spec.is_audit:
        return f"{name}, reference"
    if model.pick and not model.pick.meets_minimum:
        return f"{name}, below Z"
    return name


def tabular(comments: list[str], header: list[str], rows: list[list[str]]) -> str:
    """From cells that are escaped already."""
    lines = [
        r"% Needs \usepackage{booktabs}. The model to ship is bold.",
        *(f"% {comment}" for comment in comments),
        rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
        r"\toprule",
        " & ".join(header) + r" \\",
        r"\midrule",
        *(" & ".join(row) + r" \\" for row in rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _figure(column: Measure, position: int) -> str:
    own = column.estimates[position].own
    notes = "; ".join(filter(None, [wording.span(own, column.write), column.warning(position)]))
    return escape(column.write(own.value)) + (rf" {{\scriptsize({escape(notes)})}}" if notes else "")
