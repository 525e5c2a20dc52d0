import re

import pytest

from raysearch.report import write_up

FAMILIES = {"cut_out": {"augment": [{"cutout": {"width": 8}}]}}


def cells(table, first):
    (row,) = (line for line in table.splitlines() if first in line.partition("&")[0])
    return [cell.strip() for cell in row.removesuffix(r"\\").split("&")]


def spread(values, scale=100, digits=1):
    return rf"{scale * values.mean():.{digits}f} $\pm$ {scale * values.std(ddof=1):.{digits}f}"


@pytest.mark.parametrize("accuracy", ["overall", "balanced"])  # The classes are even, so both agree.
def test_the_tables_give_the_mean_and_deviation_of_the_seeds(simulated, accuracy):
    run = simulated("seeds=[0, 1, 2]", f"selection.accuracy={accuracy}", keys={"families": FAMILIES})
    summary, corruptions, attacks = (
        run[2][name].query("family == 'cut_out'") for name in ("summary", "corruptions", "attacks")
    )

    files = write_up(*run).files

    row = [re.sub(r" \{\\scriptsize.*", "", cell) for cell in cells(files["results/seeds.tex"], r"cut\_out")]
    assert row[1:] == [
        "3",
        *(
            spread(summary[name])
            for name in ("test_accuracy", "test_gaussian_accuracy", "corruption_accuracy")
        ),
        spread(summary["mce"], 1, 3),
        spread(attacks["accuracy"]),
    ]
    blurred = corruptions.query("corruption == 'zoom_blur'").groupby("seed")["accuracy"].mean()
    assert cells(files["results/corruptions.tex"], r"zoom\_blur")[2] == spread(blurred)
    assert files["results/corruptions.tex"].count(r"\\") == 16


def test_one_seed_has_no_deviation_and_an_untested_model_no_figure(simulated):
    files = write_up(*simulated(keys={"families": FAMILIES})).files
    assert r"\pm" not in files["results/seeds.tex"] + files["results/corruptions.tex"]
    untested = write_up(*simulated(keys={"families": FAMILIES}, final=False)).files
    assert cells(untested["results/seeds.tex"], "baseline")[1:] == ["0"]
