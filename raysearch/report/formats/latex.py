"""The summary table as a LaTeX `tabular`, for `\\input`."""

from raysearch.report import wording
from raysearch.report.compared_model import ComparedModel
from raysearch.report.findings import Findings
from raysearch.report.measures import Measure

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


def to_latex(findings: Findings) -> str:
    run = findings.run
    columns = [*findings.measures.accuracy.values(), *findings.measures.attacks]
    rows = [
        [model_name(findings, model), *(_figure(column, position) for column in columns)]
        for position, model in enumerate(run.models)
    ]
    header = ["Model", *(escape(column.title) for column in columns)]
    comments = ["Test figures with 95% intervals."]
    if run.selection_note:
        comments.append(run.selection_note)
    return tabular(comments, header, rows)


def model_name(findings: Findings, model: ComparedModel) -> str:
    name = escape(wording.name(model))
    if model is findings.decision.model:
        name = rf"\textbf{{{name}}}"
    if findings.run.is_outside_reference(model):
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
    score = column.estimates[position].score
    notes = [wording.span(score, column.write), column.warning(position)]
    return escape(column.write(score.value)) + small_print("; ".join(note for note in notes if note))


def small_print(text: str) -> str:
    """To follow a figure. Nothing if there is no text."""
    return rf" {{\scriptsize({escape(text)})}}" if text else ""
