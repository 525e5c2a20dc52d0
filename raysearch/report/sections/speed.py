"""The choice that a device forces: the networks that no other beats in both speed and robustness."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from raysearch.report import wording
from raysearch.report.charts.speed import latency_chart
from raysearch.report.commands import command, export_file
from raysearch.report.document import (
    Block,
    Bullets,
    Item,
    Paragraph,
    Row,
    Section,
    Table,
    TableCell,
    chart_blocks,
)
from raysearch.report.findings import Findings
from raysearch.report.inputs import ReportData
from raysearch.report.latency import NOTICEABLY_SLOWER, ONNXRUNTIME
from raysearch.report.marks import model_mark
from raysearch.report.measures import Measure, distinct
from raysearch.report.model_names import network_name, training_name
from raysearch.report.networks import Network, network_of, networks, robustness_metric, unbeaten
from raysearch.selection.estimates import Estimate, Interval
from raysearch.units import percent

TITLE = "Speed"


@dataclass(frozen=True)
class Choice:
    """What the section sets side by side."""

    listed: list[Network]
    """The slowest first, runtime by runtime."""
    beaten: list[Network]
    reference: Network
    """What costs are measured from: the model to ship or, without one, the most robust network."""
    reference_ships: bool
    tested: list[Measure]
    """The columns of test figures."""

    @property
    def reference_name(self) -> str:
        return "the model to ship" if self.reference_ships else _name(self.reference)

    @property
    def runtimes(self) -> list[str]:
        return list(dict.fromkeys(network.latency.runtime for network in self.listed))


def speed(findings: Findings) -> Section:
    run = findings.run
    choice = choice_of(findings)
    if choice is None:
        return Section(TITLE, [])
    blocks: list[Block] = [Paragraph(_introduction(run, choice))]
    blocks += [_table(run, choice, runtime) for runtime in choice.runtimes]
    blocks.append(Bullets([_export(run, choice, network) for network in choice.listed]))
    blocks.append(Paragraph(" ".join(_key(run, choice)), minor=True))
    blocks += chart_blocks(*(latency_chart(run, runtime) for runtime in choice.runtimes))
    return Section(TITLE, blocks)


def choice_of(findings: Findings) -> Choice | None:
    """None unless the search trained and timed several networks."""
    run = findings.run
    candidates = networks(run)
    if len(candidates) < 2:
        return None
    front = unbeaten(candidates)
    shipped = network_of(run, findings.decision.model) if findings.decision.model else None
    reference = shipped or max(front, key=lambda network: (network.reaches_z, network.robustness))
    listed = [reference]
    listed += [network for network in front if network.row.config_id != reference.row.config_id]
    listed.sort(key=lambda network: (network.latency.runtime, -network.latency.milliseconds))
    listed_keys = {network.key for network in listed}
    beaten = [network for network in candidates if network.key not in listed_keys]
    measures = findings.measures
    tested = distinct([*measures.of("test_accuracy"), *measures.main_robustness])
    return Choice(listed, beaten, reference, shipped is not None, tested)


def _name(network: Network) -> str:
    assert network.model.configuration
    return network_name(network.model.configuration.model)


def _introduction(run: ReportData, choice: Choice) -> str:
    split = run.spec.selection.split
    text = f"These are the networks that no other beats in both speed and robustness, on the {split} images."
    if choice.reference_ships and len(choice.listed) == 1:
        text += " That leaves only the model to ship."
    elif choice.reference_ships:
        text += " The model to ship is always listed, and highlighted."
    return text


def _table(run: ReportData, choice: Choice, runtime: str) -> Table:
    # Where the test images selected, two kinds of column would otherwise have one name.
    images = "Validation" if run.spec.selection.split == "validation" else "Selection"
    metric_title = run.spec.task_spec.named(robustness_metric(run).title)
    header = ["Network", f"Latency in {runtime}", "Size"]
    header += [f"{images}: clean {run.noun}", f"{images}: {metric_title}"]
    header += [f"Test: {measure.subject}" for measure in choice.tested]
    rows = []
    for network in choice.listed:
        if network.latency.runtime != runtime:
            continue
        assert network.model.configuration
        cells = [
            TableCell(_name(network), [training_name(network.model.configuration, run.spec)]),
            TableCell(str(network.latency), _speed_notes(choice, network)),
            TableCell(f"{wording.three_digits(network.megabytes)} MB"),
            *_selection_cells(run, choice, network),
            *_test_cells(run, choice, network),
        ]
        rows.append(Row(cells, chosen=choice.reference_ships and network is choice.reference))
    return Table(header, rows)


def _speed_notes(choice: Choice, network: Network) -> list[str]:
    words = _speed_words(choice, network)
    return [words] if words and network is not choice.reference else []


def _speed_words(choice: Choice, network: Network) -> str:
    """Beside the reference, such as `4.2 times as fast`. Nothing if two runtimes timed them."""
    speed_up = choice.reference.latency.times_slower_than(network.latency)
    if speed_up is None:
        return ""
    if speed_up >= NOTICEABLY_SLOWER:
        return f"{speed_up:.1f} times as fast"
    if speed_up <= 1 / NOTICEABLY_SLOWER:
        return f"{1 / speed_up:.1f} times as slow"
    return "about as fast"


def _selection_changes(choice: Choice, network: Network) -> tuple[float, float]:
    """Its clean accuracy and its robustness, each minus the reference's, on the images that select."""
    clean = network.row.clean_accuracy - choice.reference.row.clean_accuracy
    robustness = network.robustness - choice.reference.robustness
    return clean, robustness


def _selection_cells(run: ReportData, choice: Choice, network: Network) -> list[TableCell]:
    clean_notes = []
    robustness_notes = []
    if network is not choice.reference:
        clean_change, robustness_change = _selection_changes(choice, network)
        clean_notes.append(wording.delta(Interval(clean_change)))
        robustness_notes.append(wording.delta(Interval(robustness_change)))
    below_z = ""
    if network.row.clean_accuracy < run.minimum and not network.reaches_z:
        below_z = f"{wording.gap(run.minimum - network.row.clean_accuracy)} below Z"
    return [
        TableCell(percent(network.row.clean_accuracy), clean_notes, below_z),
        TableCell(percent(network.robustness), robustness_notes),
    ]


def _test_estimate(run: ReportData, choice: Choice, network: Network, measure: Measure) -> Estimate:
    """With its paired difference from the reference. What was not tested is NaN."""
    if network is choice.reference:
        return measure.compared([network.model.evaluated], run.seeds)[0]
    estimate = measure.compared([choice.reference.model.evaluated, network.model.evaluated], run.seeds)[1]
    if measure.is_attack and _warning(run, network, measure) != _warning(run, choice.reference, measure):
        return replace(estimate, change=Interval())  # Not the same test, so no difference.
    return estimate


def _test_cells(run: ReportData, choice: Choice, network: Network) -> Iterator[TableCell]:
    for measure in choice.tested:
        estimate = _test_estimate(run, choice, network, measure)
        if math.isnan(estimate.score.value):
            yield TableCell("not tested")
            continue
        notes = [] if math.isnan(estimate.change.value) else [wording.delta(estimate.change)]
        yield TableCell(percent(estimate.score.value), notes, _warning(run, network, measure))


def _warning(run: ReportData, network: Network, measure: Measure) -> str:
    if measure.column == "corruption_accuracy":
        return model_mark(run, network.model, run.averaged_corruptions)
    if measure.is_attack:
        return wording.attack_warning(network.model.rows(run.tables["attacks"]))
    return ""


def _export(run: ReportData, choice: Choice, network: Network) -> Item:
    text = f"{_name(network)} takes {network.latency} in {network.latency.runtime}"
    if network is choice.reference:
        text += ", and is the model to ship." if choice.reference_ships else "."
    else:
        if words := _speed_words(choice, network):
            text += f": {words}"
        text += f". Against {choice.reference_name} it has {_cost(run, choice, network)}."
    model = network.model
    return Item(text, command(run, "export", "--trial", model.shipped, "--to", export_file(run, model)))


def _cost(run: ReportData, choice: Choice, network: Network) -> str:
    """On the test images if both models were tested, and otherwise on those that select."""
    changes = {
        measure.subject: _test_estimate(run, choice, network, measure).change.value
        for measure in choice.tested
    }
    images = "test"
    if not changes or any(math.isnan(change) for change in changes.values()):
        clean, robustness = _selection_changes(choice, network)
        changes = {
            f"clean {run.noun}": clean,
            run.spec.task_spec.named(robustness_metric(run).title): robustness,
        }
        images = run.spec.selection.split
    costs = [f"{wording.points(change)} points in {subject}" for subject, change in changes.items()]
    return f"{wording.listing(costs)}, on the {images} images"


def _key(run: ReportData, choice: Choice) -> Iterator[str]:
    processors = dict.fromkeys(profile.processor for profile in run.manifest.profiles.values())
    where = f" of {wording.listing(processors)}" if processors else ""
    yield f"Latency is the time for one image on one thread{where}."
    yield "Your device may rank the networks otherwise."
    if len(choice.runtimes) > 1:
        yield "Times of two runtimes cannot be compared, so each runtime has its own table."
    if ONNXRUNTIME in choice.runtimes:
        yield "In onnxruntime, the size is that of the ONNX file, which export --int8 can shrink."
    if choice.runtimes != [ONNXRUNTIME]:
        yield "In torch, the size is that of the weights in float32."
    yield "Each network has its most robust training that reaches Z or, if none does, its most robust one."
    yield "One below Z never displaces one that reaches it."
    yield f"The {run.spec.selection.split} figures chose the rows, so they are biased upward."
    if run.metric.warning:
        yield run.metric.warning.strip()
    if len(choice.listed) > 1:
        yield f"Δ is the difference from {choice.reference_name} in points."
    if len(choice.listed) > 1 and choice.tested:
        yield "On the test images it is paired, and has its 95% interval."
    if any(network.row.seeds > 1 or len(network.model.evaluated) > 1 for network in choice.listed):
        yield "Figures are means over seeds, and each command exports the first seed."
    if any(not network.model.evaluated for network in choice.listed):
        yield "To test a network, give its trial to raysearch evaluate, with --trial."
    if choice.beaten:
        names = [
            f"{_name(network)} ({network.latency} in {network.latency.runtime})" for network in choice.beaten
        ]
        yield f"Beaten in both: {wording.listing(names)}."
