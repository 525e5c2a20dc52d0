"""How much of a gain is the network's, and how much the augmentation's."""

from dataclasses import dataclass

from raysearch.report.compared_model import ComparedModel
from raysearch.report.inputs import ReportData
from raysearch.report.measures import Measure
from raysearch.selection.estimates import Interval
from raysearch.spec.configuration import describe_model


@dataclass(frozen=True)
class Shares:
    """A model's gain on the anchor in one measure, in two parts that add up to it."""

    measure: Measure
    control: ComparedModel | None
    """The same network without augmentation. If no such model was tested, both parts are unknown."""
    network: Interval
    """The control's gain on the anchor."""
    augmentation: Interval
    """The model's gain on the control. It includes any fine-tuning that the control did not have."""


def shares_of(run: ReportData, measure: Measure, model: ComparedModel) -> Shares | None:
    """None if the model has the baseline's network."""
    if _network(model) == describe_model(run.spec.model, size=True):
        return None
    control = _control(run, model)
    if control is None:
        return Shares(measure, None, Interval(), Interval())
    if control in run.models:
        network = measure.estimates[run.at(control)].change
    else:
        anchor = run.model_of(run.anchor)
        assert anchor
        network = measure.compared([anchor.evaluated, control.evaluated], run.seeds)[1].change
    if control.shipped == model.shipped:
        return Shares(measure, control, network, Interval(0, 0, 0))
    augmentation = measure.compared([control.evaluated, model.evaluated], run.seeds)[1].change
    return Shares(measure, control, network, augmentation)


def _control(run: ReportData, model: ComparedModel) -> ComparedModel | None:
    """The tested model of the same network that adds least to it. No test figure chooses it."""
    base = run.spec.spaces[model.family].base

    def distance(other: ComparedModel) -> tuple[bool, bool, bool]:
        assert other.configuration
        is_base = base is not None and other.family == base.family
        is_like_baseline = other.configuration.train.freeze == run.spec.train.freeze
        return not is_like_baseline, not is_base, other.shipped != model.shipped

    controls = [
        other
        for other in (model, *run.models, *run.tested)
        if other.evaluated
        and other.configuration
        and not other.configuration.augment
        and _network(other) == _network(model)
    ]
    return min(controls, key=distance, default=None)


def _network(model: ComparedModel) -> str:
    assert model.configuration
    return describe_model(model.configuration.model, size=True)
