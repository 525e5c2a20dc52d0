"""The networks that no other beats in both speed and robustness, and what a faster one costs."""

import shlex

import pandas as pd
import pytest

from raysearch.report import write_up
from raysearch.report.document import Bullets, Charts, Table
from raysearch.report.sections.speed import choice_of, speed
from raysearch.store.manifest import Profile
from tests.report.cases import QUICK, judged, verdict, with_results

NETWORKS = {
    "baseline": "resnet18",
    "large": "resnet50",
    "tiny": "mobilenetv3_small_050",
    "tiny_noise": "mobilenetv3_small_050",
}
MILLISECONDS = {"resnet18": 8.0, "resnet50": 20.0, "mobilenetv3_small_050": 2.0}
VALIDATION = {"baseline": (0.9, 0.4), "large": (0.92, 0.7), "tiny": (0.91, 0.45), "tiny_noise": (0.89, 0.5)}
TESTED = {
    "baseline": {"clean": 0.9, "gaussian": 0.4, "corruption": 0.5},
    "large": {"clean": 0.92, "gaussian": 0.7, "corruption": 0.8},
    "tiny": {"clean": 0.9, "gaussian": 0.45, "corruption": 0.55},
    "tiny_noise": {"clean": 0.87, "gaussian": 0.5, "corruption": 0.6},
}


@pytest.fixture
def searched(simulated):
    def make(*overrides, validation=None, tested=None, in_torch=()):
        """Z is 88%. The families `in_torch` were timed in that, and the others in onnxruntime."""
        families = {family: {"model": {"timm": name}} for family, name in NETWORKS.items()}
        del families["baseline"]
        families["tiny_noise"]["augment"] = [{"gaussian": {"sigma": 0.2}}]
        run = simulated(*QUICK, *overrides, keys={"model": {"timm": "resnet18"}, "families": families})
        _, manifest, tables = with_results(run, VALIDATION | (validation or {}), **TESTED | (tested or {}))
        tables["configurations"] = tables["trials"].assign(outcome="picked")
        for name in ("trials", "summary", "configurations"):
            network = tables[name]["family"].map(NETWORKS)
            is_torch = tables[name]["family"].isin(in_torch)
            tables[name] = tables[name].assign(
                model=network,
                input_size=32,
                parameters=1_000_000,
                latency_ms=network.map(MILLISECONDS),
                latency_runtime=is_torch.map({True: "torch", False: "onnxruntime"}),
                size_mb=is_torch.map({True: None, False: 4.25}),
            )
        manifest.profiles = {"": Profile(input_size=32, parameters=1, latency_ms=2, processor="Z80")}
        return run

    return make


def listed(run):
    return [network.model.family for network in choice_of(judged(run)).listed]


def blocks(run, kind):
    return [block for block in speed(judged(run)).blocks if isinstance(block, kind)]


def trial_of(run, family):
    return run[2]["trials"].query("family == @family")["trial_id"].item()


def test_a_faster_network_has_its_size_its_costs_and_its_export_command(searched):
    run = searched()

    (table,) = blocks(run, Table)
    (commands,) = blocks(run, Bullets)

    shipped, faster = table.rows
    assert (shipped.chosen, faster.chosen) == (True, False)
    figures = ["mobilenetv3_small_050", "2 ms", "4.25 MB", "89.0%", "50.0%", "87.0%", "60.0%"]
    assert [cell.text for cell in faster.cells] == figures
    assert faster.cells[1].notes == ["10.0 times as fast"]
    assert [cell.notes[0].split()[1] for cell in faster.cells[3:]] == ["−3.0", "−20.0", "−5.0", "−20.0"]
    assert [title.split(":")[0] for title in table.header[3:]] == ["Validation"] * 2 + ["Test"] * 2
    assert all(part in commands.items[1].text for part in ("−5.0", "−20.0", "test images"))
    assert [shlex.split(item.command)[1:] for item in commands.items] == [
        ["export", "RUN", "--trial", trial_of(run, family), "--to", "model.onnx"]
        for family in ("large", "tiny_noise")
    ]
    assert [network.model.family for network in choice_of(judged(run)).beaten] == ["baseline"]


def test_test_figures_do_not_choose_the_networks_or_their_training(searched):
    better = {"clean": 0.99, "gaussian": 0.99, "corruption": 0.79}
    tested = {"tiny": better, "baseline": TESTED["baseline"] | {"corruption": 0.7}}
    assert listed(searched(tested=tested)) == ["large", "tiny_noise"]


def test_the_model_to_ship_is_listed_even_if_it_is_beaten(searched):
    run = searched(tested={"large": TESTED["baseline"]})
    choice = choice_of(judged(run))
    assert listed(run) == ["large", "baseline", "tiny_noise"]
    assert (choice.reference.model.family, choice.beaten) == ("baseline", [])


def test_a_network_is_shown_with_a_training_that_reaches_z_if_it_has_one(searched):
    assert listed(searched(validation={"tiny_noise": (0.8, 0.6)})) == ["large", "tiny"]


def test_a_network_below_z_is_marked_and_displaces_none_that_reaches_it(searched):
    run = searched(validation={"tiny": (0.85, 0.45), "tiny_noise": (0.8, 0.6)})
    assert listed(run) == ["large", "baseline", "tiny_noise"]
    (table,) = blocks(run, Table)
    assert [row.cells[3].warning for row in table.rows] == ["", "", "8.0 points below Z"]


def test_relative_robustness_does_not_favour_a_network_for_being_inaccurate(searched):
    run = searched("selection.metric=relative", validation={"tiny": (0.2, 0.2), "tiny_noise": (0.8, 0.6)})
    assert listed(run)[-1] == "tiny_noise"


def test_an_untested_network_has_its_costs_on_the_validation_images(searched):
    run = searched()
    run[2]["summary"] = run[2]["summary"].query("family != 'tiny_noise'")
    (table,) = blocks(run, Table)
    (commands,) = blocks(run, Bullets)
    assert [cell.text for cell in table.rows[1].cells[5:]] == ["not tested"] * 2
    assert all(part in commands.items[1].text for part in ("−3.0", "−20.0", "validation images"))


def test_two_runtimes_are_never_set_against_each_other(searched):
    run = searched(in_torch=["baseline"])

    in_onnxruntime, in_torch = blocks(run, Table)
    (charts,) = blocks(run, Charts)
    (commands,) = blocks(run, Bullets)

    assert "onnxruntime" in in_onnxruntime.header[1] and "torch" in in_torch.header[1]
    (row,) = in_torch.rows
    assert (row.cells[1].text, row.cells[1].notes, row.cells[2].text) == ("8 ms", [], "4 MB")
    assert "times" not in commands.items[-1].text and commands.items[-1].command.endswith("model.pth")
    assert [[dots.name for dots in chart.figure.data] for chart in charts.charts] == [
        ["large", "tiny", "tiny_noise"],
        ["baseline"],
    ]


def test_tables_that_name_no_runtime_were_timed_in_torch(searched):
    run = searched()
    for name in ("trials", "summary", "configurations"):
        run[2][name] = run[2][name].drop(columns=["latency_runtime", "size_mb"])
    (table,) = blocks(run, Table)
    assert "torch" in table.header[1] and table.rows[1].cells[2].text == "4 MB"
    export = verdict(run).commands[-1]
    assert "20 ms" in export.text and "torch" in export.text and export.command.endswith("model.onnx")


def test_one_network_leaves_no_choice(searched, simulated):
    run = searched()
    run[2]["trials"]["model"] = "resnet18"
    assert speed(judged(run)).blocks == []
    assert speed(judged(simulated(final=False))).blocks == []


def test_latency_is_charted_and_a_model_over_the_budget_is_explained(searched):
    run = searched("selection.max_latency=25ms")
    tables = run[2]
    slow = {"family": "large", "label": "huge", "model": "huge", "input_size": 32, "latency_ms": 41.0}
    tables["configurations"] = pd.concat([tables["trials"], pd.DataFrame([slow | {"outcome": "too_slow"}])])

    ((chart,),) = (block.charts for block in blocks(run, Charts))
    written = write_up(*run)

    speeds = {family: MILLISECONDS[network] for family, network in NETWORKS.items()}
    assert {dots.name: dots.x[0] for dots in chart.figure.data} == speeds
    assert chart.figure.layout.shapes[0].x0 == 25
    assert "one thread of Z80" in written.files["report.md"].split("## Speed")[1]
    assert "| large (huge) | Takes 41 ms an image, over the budget of 25 ms |" in written.files["report.md"]
    assert "(20 ms an image in onnxruntime): raysearch export" in written.verdict[-1]
