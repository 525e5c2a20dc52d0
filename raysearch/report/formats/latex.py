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
    rows = []
    for position, model in enumerate(run.models):
        name = escape(wording.name(model))
        name = rf"\textbf{{{name}}}" if model is chosen else name
        if model.reference and not run.spec.is_audit:
            name += ", reference"
        elif model.pick and not model.pick.meets_minimum:
            name += ", below Z"
        rows.append([name, *(_figure(column, position) for column in columns)])
    header = ["Model", *(escape(column.title) for column in columns)]
    selection = run.spec.selection
    lines = [r"% Needs \usepackage{booktabs}. Test figures with 95% intervals; the model to ship is bold."]
    if not run.spec.is_audit:
        lines.append(f"% Selected on the {selection.split} split, by {selection.accuracy} {run.noun}.")
    lines += [
        rf"\begin{{tabular}}{{l{'r' * len(columns)}}}",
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
