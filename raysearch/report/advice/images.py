"""Advice on the images that a model learnt from, or is given."""

from collections.abc import Iterator

from raysearch.report.advice.step import Step
from raysearch.report.compared_model import ComparedModel
from raysearch.report.document import WHAT_FAILS
from raysearch.report.inputs import ReportData
from raysearch.report.shifted_lag import lag_of


def add_shifted_images(run: ReportData, shipped: ComparedModel | None) -> Iterator[Step]:
    if shipped and (lag := lag_of(run, shipped)):
        text = f"{lag.sentence} Keep others of that kind in data.shifted, to test on."
        yield Step("lags_on_shifted_set", text, link=WHAT_FAILS)


def check_inputs(run: ReportData) -> Iterator[Step]:
    """A finished model that is of no use has most likely been given other pixels than it expects."""
    first_classes = ", ".join(run.manifest.data.classes[:3])
    for model in run.models:
        if fault := run.fault_of(model):
            text = (
                f"{model.family} {fault.words}. Check its `mean` and `std`, `data.image_size`, and that its "
                f"outputs are in the data's order: {first_classes} and so on."
            )
            yield Step("wrong_inputs", text)
