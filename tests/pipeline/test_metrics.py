"""Selecting on corruptions and on shifted sets."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import raysearch
from raysearch.corruptions import corrupt
from raysearch.data import prepare
from raysearch.spec import load_spec
from raysearch.spec.corruptions import CORRUPTIONS, EXTRA
from tests.support import TINY, stamps

MINE = """
def invert(images, severity, generator):
    return 1 - images if severity > 3 else images

def flatten(images, severity, generator):
    return images.flatten()
"""


def write_set(folder, images, labels):
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / str(int(label))).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0].numpy()).save(folder / str(int(label)) / f"{index}.png")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A spec with two shifted sets: darker digits, and larger ones of only two classes."""
    folder = tmp_path_factory.mktemp("project")
    images, labels = prepare(load_spec(TINY, ["data.train_limit=null"]).data).train.on("cpu")
    write_set(folder / "dark", images[300:361] // 3, labels[300:361])
    few = (labels >= 8).nonzero()[-20:, 0]
    write_set(folder / "large", images[few].repeat_interleave(2, 2).repeat_interleave(2, 3), labels[few])
    (folder / "own_corruptions.py").write_text(MINE)
    space = TINY | {"data": TINY["data"] | {"shifted": {"dark": "dark", "large": "large"}}}
    space["selection"] = TINY["selection"] | {"corruptions": {"images": 40}}
    (folder / "space.yaml").write_text(json.dumps(space))
    raysearch.run(folder / "space.yaml", out=folder / "run", in_process=True)
    return folder


@pytest.fixture
def run(project, tmp_path):
    shutil.copytree(project / "run", tmp_path / "run")
    return lambda *overrides: raysearch.run(tmp_path / "run", overrides=overrides, in_process=True)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("all", CORRUPTIONS),
        (["a:b", "low_light", "extra", "fog", "spatter"], ("fog", *EXTRA, "low_light", "a:b")),
        ("noise", ("gaussian_noise", "shot_noise", "impulse_noise")),
    ],
)
def test_names_open_to_the_same_corruptions_in_both_stages(names, expected):
    spec = load_spec(TINY | {stage: {"corruptions": {"names": names}} for stage in ("selection", "final")})
    assert spec.selection.corruptions.names == spec.final.corruptions.names == expected


def test_nothing_is_scored_unasked_and_the_metric_defaults_to_the_extras():
    assert load_spec(TINY).selection.scored_corruptions is None
    assert load_spec(TINY, ["selection.metric=corruptions"]).selection.scored_corruptions.names == EXTRA


def test_low_light_takes_a_stop_of_light_a_severity_and_adds_shot_noise():
    white = torch.ones(8, 3, 32, 32)
    for severity in range(1, 6):
        electrons = corrupt(white, "low_light", severity, torch.Generator().manual_seed(0)) ** 2.2 * 2000
        assert electrons.mean().item() == pytest.approx(2000 / 2**severity, rel=0.03)
        assert electrons.var().item() == pytest.approx(2000 / 2**severity + 4, rel=0.05)


@pytest.mark.parametrize(
    ("metric", "column"),
    [("corruptions", "selection_corruption_accuracy"), ("shifted", "selection_shifted_accuracy")],
)
def test_select_switches_metric_without_work(project, cli, metric, column):
    before, trials = stamps(project / "run"), raysearch.load(project / "run").trials
    picks = json.loads(
        cli("select", project / "run", "--metric", metric, "--min-clean-accuracy", 0, "--json").stdout
    )
    assert [pick[column] for pick in picks if pick["overall"]] == [pytest.approx(trials[column].max())]
    assert stamps(project / "run") == before


def test_shifted_sets_are_tested_whole_unless_a_half_selects(project, run):
    def totals(results):
        return results.shifted.groupby(["split", "set"])["total"].first().to_dict()

    halves = {("validation", "dark"): 30, ("validation", "large"): 10}
    whole = raysearch.load(project / "run")
    assert totals(whole) == halves | {("test", "dark"): 61, ("test", "large"): 20}
    results = run("selection.metric=shifted")
    assert totals(results) == halves | {("test", "dark"): 31, ("test", "large"): 10}

    files = sorted(project.glob("dark/*/*.png"))
    images = torch.tensor(np.stack([Image.open(file) for file in files]))[:, None] / 255
    right = whole.model("baseline")(images).argmax(1) == torch.tensor(
        [int(file.parent.name) for file in files]
    )
    for each, splits in ((whole, ["test"]), (results, ["validation", "test"])):
        rows = each.shifted.query(f"family == 'baseline' and set == 'dark' and split in {splits}")
        assert rows["correct"].sum() == right.sum()
    pooled = results.shifted.query("family == 'baseline'").groupby("split")["correct"].sum()
    assert results.trials["selection_shifted_accuracy"][0] == pooled["validation"] / 40
    assert results.summary["shifted_accuracy"][0] == pooled["test"] / 41


@pytest.mark.parametrize("metric", ["corruptions", "shifted"])
def test_no_test_image_reaches_selection(project, tmp_path, monkeypatch, metric):
    """The search ends, with the same scores, although reading any test image would fail it."""
    from raysearch.data import ResidentSplit

    spec = load_spec(project / "space.yaml")
    data, batches = prepare(spec.data), ResidentSplit.batches
    allowed = {data.test: 0} | {own.images: own.validation for own in data.shifted.values()}

    def guarded(split, size, device, start=0, stop=None, workers=0):
        if (len(split) if stop is None else stop) > allowed.get(split, len(split)):
            raise PermissionError("a test image")
        return batches(split, size, device, start, stop, workers)

    monkeypatch.setattr(ResidentSplit, "batches", guarded)
    overrides = [f"selection.metric={metric}"]
    results = raysearch.run(project / "space.yaml", out=tmp_path, overrides=overrides, in_process=True)
    columns = ["status", "selection_corruption_accuracy", "selection_shifted_accuracy"]
    assert results.trials[columns].equals(raysearch.load(project / "run").trials[columns])
    assert len(results.selection) == 2
    assert results.summary.empty, "the guard does stop the final stage"


def test_own_corruptions_and_severities_in_both_stages(project, run):
    own = "{names: own_corruptions:invert, severities: [1, 5]}"
    results = run(
        f"selection.corruptions={own}",
        "selection.metric=corruptions",
        "final.corruptions={names: [own_corruptions:invert, low_light], severities: [1, 5]}",
        f"code={project}",
    )
    model, data = results.model("baseline"), prepare(load_spec(TINY).data)

    def accuracies(split):
        images, labels = split.on("cpu")
        return [
            (model(x).argmax(1) == labels).double().mean().item() for x in (images / 255, 1 - images / 255)
        ]

    assert results.trials["selection_corruption_accuracy"][0] == pytest.approx(
        np.mean(accuracies(data.validation))
    )
    cells = results.corruptions.query("family == 'baseline'")
    assert list(cells.query("corruption != 'low_light'")["accuracy"]) == accuracies(data.test)
    summary = results.summary.iloc[0]
    assert summary["corruption_accuracy_subset"] == pytest.approx(cells["accuracy"].mean())
    assert summary[["corruption_accuracy", "mce"]].isna().all()


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("data.shifted.odd=odd", "data.shifted.odd has classes that the data lacks: 11"),
        ("data.shifted.gone=gone", "gone does not exist"),
        ("train.augment_from=101%", "should be from 0 to 100%"),
        ("train.augment_from=-5%", "should be from 0 to 100%"),
        ("train.augment_from=75", "such as 75%"),
        ("selection.corruptions.names=blurr", "`blurr` is not a corruption"),
        ("selection.corruptions.severities=[0, 1]", "one or more of 1, 2"),
        ("selection.corruptions.names=own_corruptions:flatten", "should return a float tensor"),
    ],
)
def test_mistakes_exit_2_before_training(project, cli, tmp_path, monkeypatch, override, cause):
    monkeypatch.chdir(tmp_path)
    write_set(tmp_path / "odd", torch.zeros(2, 1, 8, 8, dtype=torch.uint8), [1, 11])
    done = cli("run", project / "space.yaml", "--out", "run", "--in-process", "--set", override)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
    assert not stamps(tmp_path / "run")


def test_the_shifted_metric_needs_a_shifted_set():
    with pytest.raises(raysearch.InputError, match=r"needs `data\.shifted`"):
        load_spec(TINY, ["selection.metric=shifted"])


def test_a_width_given_as_a_share_is_the_same_trial_as_in_pixels(project, run):
    results = run("families.noise.augment.0.patch_gaussian.width=[37.5%, 75%]")
    assert list(results.trials["trial_id"]) == list(raysearch.load(project / "run").trials["trial_id"])
    assert list(results.trials["patch_gaussian_width"].dropna()) == [3, 6]
