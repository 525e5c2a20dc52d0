"""The tables of the frequency analyses. Frequencies and radii are in cycles per image."""

from raysearch.spec.final import AnalysisName
from raysearch.store.schemas import COUNTS, EVALUATED, FLOAT, INT, MODEL_KEY, TEXT, TableSchema, floats

ANALYSIS_TABLES: dict[str, TableSchema] = {
    # The first-layer columns are null for a model without a convolution.
    "heat_map": TableSchema(
        (*MODEL_KEY, "frequency_y", "frequency_x"),
        {**EVALUATED, "frequency_y": INT, "frequency_x": INT}
        | floats("norm", "error", "first_layer_change", "first_layer_relative_change"),
    ),
    # `band`: low keeps the rings up to and including `radius`, and high the rest.
    "band_accuracy": TableSchema(
        (*MODEL_KEY, "band", "radius"), {**EVALUATED, "band": TEXT, "radius": INT, **COUNTS}
    ),
    "filters": TableSchema(
        (*MODEL_KEY, "filter", "channel", "row", "column"),
        {**EVALUATED, "filter": INT, "channel": INT, "row": INT, "column": INT, "weight": FLOAT},
    ),
    # Of the data, not of a model. `images`: original or balanced.
    "spectrum": TableSchema(
        ("images", "ring"), {"images": TEXT, "ring": INT, **floats("radius", "power", "share", "entropy")}
    ),
    "spectrum_fit": TableSchema(
        ("images",), {"images": TEXT, **floats("tau", "scale", "alpha", "entropy"), "pareto_radius": INT}
    ),
    # `rank`: 0 is the strongest coefficient and 1 the weakest. With a `patch` side, radii are per patch.
    "gradient_spectrum": TableSchema(
        (*MODEL_KEY, "rank", "radius"), {**EVALUATED, **floats("rank", "radius", "density"), "patch": INT}
    ),
    # `band`: whole, or low or high of `radius`. `loss` is null where it overflowed.
    "landscape": TableSchema(
        (*MODEL_KEY, "band", "y", "x"), {**EVALUATED, "band": TEXT, "radius": INT, **floats("y", "x", "loss")}
    ),
    # What an analysis had to leave out, and why. The model's columns are null for the data's spectrum.
    "analysis_notes": TableSchema((*MODEL_KEY, "analysis"), {**EVALUATED, "analysis": TEXT, "note": TEXT}),
}

ANALYSIS_SETTINGS: dict[AnalysisName, tuple[str, ...]] = {
    "heat_map": ("images", "norm", "max_frequency"),
    "band_accuracy": ("images",),
    "filters": (),
    "spectrum": ("images", "tau"),
    "gradient_spectrum": ("images",),
    "landscape": ("images", "grid"),
}
"""The fields of `Analyses` that each analysis depends on, and so that its id hashes."""
