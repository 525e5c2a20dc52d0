"""Tables of the frequency analyses, and a run whose test results can be set at will."""

from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa

from raysearch.evaluation.kinds.analysis import ANALYSIS_TABLES
from raysearch.spec.corruptions import BENCHMARK


def analysis_table(name, rows):
    return pa.Table.from_pylist(rows, pa.schema(ANALYSIS_TABLES[name].columns)).to_pandas()


def heat(y, x):
    error = 0.5 * ((y, x) == (1, -1))
    return {"frequency_y": y, "frequency_x": x, "error": error, "first_layer_relative_change": 0.2}


def weight(index, channel, row, column):
    lit = {(7, 0, 0, 1): 2.0, (3, 2, 0, 0): -1.0}.get((index, channel, row, column), 0.0)
    return {"filter": index, "channel": channel, "row": row, "column": column, "weight": lit}


def loss(band, y, x):
    value = None if (y, x) == (1, 1) else 100.0 * abs(x)
    return {"band": band, "radius": None if band == "whole" else 2, "y": y, "x": x, "loss": value}


def analysis_tables(models):
    """The same findings for each of these rows of `summary`, in the reverse of their natural order."""

    def of_models(name, row, *axes):
        keys, cells = models[["family", "trial_id"]].to_dict("records"), list(product(*axes))
        return analysis_table(name, [key | row(*cell) for key in keys for cell in cells][::-1])

    def band(name, radius):
        return {"band": name, "radius": radius, "accuracy": radius / 2}

    def density(rank, radius):
        return {"rank": rank, "radius": radius, "density": 0.3}

    steps, versions = (-1, 0, 1), ("original", "balanced")
    rings = [
        {"ring": k, "radius": k, "power": 1.0, "share": 0.5 / k**2, "entropy": 0.3} for k in range(1, 23)
    ]
    fit = {"tau": 20.0, "scale": 1.0, "alpha": 2.0, "pareto_radius": 2}
    return {
        "heat_map": of_models("heat_map", heat, steps, steps),
        "band_accuracy": of_models("band_accuracy", band, ("low", "high"), range(3)),
        "filters": of_models("filters", weight, (3, 7), range(3), range(1), range(2)),
        "spectrum": analysis_table("spectrum", [{"images": v} | ring for v in versions for ring in rings]),
        "spectrum_fit": analysis_table("spectrum_fit", [{"images": version} | fit for version in versions]),
        "gradient_spectrum": of_models("gradient_spectrum", density, (0, 0.2, 1), range(3)),
        "landscape": of_models("landscape", loss, ("whole", "low", "high"), steps, steps),
    }


def set_test_results(tables, family, **accuracies):
    """Have a family's pick get the first so many test images right, by measure.

    `corruption` is one accuracy, or one for each of the benchmark's 15. The mCEs follow.
    """
    outcomes, summary = tables["outcomes"], tables["summary"]
    own = outcomes["trial_id"].isin(summary.loc[summary["family"] == family, "trial_id"])
    for row in outcomes[own & outcomes["split"].str.endswith("test")].itertuples():
        if (accuracy := accuracies.get(row.measure)) is not None:
            if isinstance(accuracy, list):
                accuracy = accuracy[BENCHMARK.index(row.cell.partition("/")[0])]
            right = np.arange(row.total) < round(accuracy * row.total)
            outcomes.loc[row.Index, "bits"] = np.packbits(right).tobytes()
    cells = outcomes[outcomes["measure"] == "corruption"]
    if summary["mce"].notna().any():
        right = [np.unpackbits(np.frombuffer(bits, np.uint8)).sum() for bits in cells["bits"]]
        names = cells["cell"].map(lambda cell: cell.partition("/")[0])
        errors = pd.Series(1 - right / cells["total"]).groupby([cells["trial_id"], names]).mean().unstack()
        baseline = errors.loc[summary.loc[summary["family"] == "baseline", "trial_id"]].mean()
        summary["mce"] = summary["trial_id"].map((errors / baseline).mean(axis=1))
