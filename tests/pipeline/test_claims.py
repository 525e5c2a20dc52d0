"""The pick is right, and a gain is claimed only if more seeds bear it out."""

import json
from pathlib import Path

import pandas as pd
import pytest

import raysearch
from raysearch.pipeline.search.queue import TrialQueue
from raysearch.spec import load_spec
from tests.project import put_levels, search, space
from tests.support import complete, new_state, stamps

pytestmark = pytest.mark.usefixtures("in_project")


def test_the_default_metric_never_picks_what_is_worse_on_both_counts():
    rows = [
        ("baseline", "plain", 0.90, 0.40),
        ("noise", "better", 0.95, 0.74),
        ("noise", "worse", 0.90, 0.70),
    ]
    trials = pd.DataFrame(rows, columns=["family", "config_id", "clean_accuracy", "gaussian_accuracy"])
    assert (
        raysearch.select(trials.assign(status="completed")).query("overall")["config_id"].item() == "better"
    )
    assert load_spec(space()).selection.metric == "absolute"


@pytest.mark.parametrize(
    ("model", "optimizer", "rate"),
    [
        ("small", "sgd", 0.1),
        ("small", "adamw", 1e-3),
        ({"name": "small", "weights": "prod.pth"}, "sgd", 1e-3),
        ({"timm": "resnet18", "pretrained": True}, "adamw", 2e-4),
        ({"timm": "efficientnet_b0", "pretrained": True}, "adamw", 1e-4),
    ],
)
def test_the_default_rate_suits_the_optimiser_and_the_weights(model, optimizer, rate):
    shared = load_spec(space(model=model, train={"optimizer": optimizer}))
    own = load_spec(space(model=model, train={}, families={"own": {"train": {"optimizer": optimizer}}}))
    assert shared.examples[0].train.lr == own.examples[1].train.lr == rate


def test_each_optimiser_on_an_axis_gets_its_rate():
    spec = load_spec(space(train={}, families={"own": {"train": {"optimizer": ["sgd", "adamw"]}}}))
    assert [example.train.lr for example in spec.spaces["own"].examples()] == [0.1, 1e-3]


@pytest.mark.slow
def test_with_weights_z_and_mce_are_relative_to_the_original(random):
    put_levels(random)
    search().export("baseline", "prod.pth")
    spec = space(model={"function": "plain_nets:make", "weights": "prod.pth"})
    checked = load_spec(spec)
    assert str(checked.selection.min_clean_accuracy) == "original - 0.5%"

    fog = "final={corruptions: {names: gaussian_noise}, attacks: []}"
    errors = raysearch.run(spec, "tuned", overrides=[fog], in_process=True).corruption_errors
    assert errors.query("family == 'original'")["ce"].item() == 1


DIGITS = {
    "data": {"source": "digits", "train_limit": 600},
    "model": "small",
    "train": {"epochs": 8, "batch_size": 32, "lr": 0.05, "flip": False, "crop": False},
    "families": {"noise": {"augment": [{"gaussian": {"sigma": 0.6}}]}},
    "search": {},
    "seeds": 5,
}
LOOSE = ("selection.min_clean_accuracy=baseline - 20%", "selection.sigmas=0.5")


@pytest.mark.slow
def test_a_gain_is_promising_with_one_seed_and_claimed_once_the_repeats_bear_it_out(cli):
    Path("space.yaml").write_text(json.dumps(DIGITS))
    assert "up to 4 more trials" in cli("plan", "space.yaml").stdout

    alone = search("digits", *LOOSE, "search.confirm=false", **DIGITS)
    chosen = alone.selection
    assert alone.verdict["reason"] == "too_few_seeds"
    assert "--set search.confirm=pick" in Path("run/report.md").read_text()

    repeated = search("digits", *LOOSE, **DIGITS)
    verdict = repeated.verdict
    assert (verdict["decision"], verdict["reason"], verdict["family"]) == ("use", "gain", "noise")
    assert verdict["measures"][verdict["decided_by"]]["low"] > 0
    assert "σ 0.6" in verdict["headline"] and verdict["headline"] in Path("run/report.md").read_text()
    assert [seeds[:3] for seeds in repeated.summary.groupby("family")["seed"].agg(list)] == [[5, 0, 1]] * 2
    assert repeated.trials["repeat"].tolist() == (repeated.trials["seed"] != 5).tolist()
    pd.testing.assert_frame_equal(repeated.selection, chosen)
    pd.testing.assert_frame_equal(
        repeated.select().drop(columns="win_probability"),
        chosen.drop(columns="win_probability"),
        check_like=True,
        check_dtype=False,
    )
    assert repeated.model().origin.trial_id == alone.trials["trial_id"][1]

    trained = stamps("run", "trials/*/*")
    assert not raysearch.run("run", in_process=True).unfinished
    assert stamps("run", "trials/*/*") == trained


@pytest.mark.slow
def test_a_former_pick_keeps_its_figures_and_its_weights_after_the_grid_grows(cli):
    grid = "families.noise.augment.0.gaussian.sigma="
    before = search("digits", *LOOSE, f"{grid}0.25", **DIGITS).summary.query("family == 'noise'")
    after = search("digits", *LOOSE, f"{grid}[0.25, 0.6]", **DIGITS)
    kept = after.summary.set_index("trial_id").loc[before["trial_id"]]

    assert after.selection.query("overall")["label"].item() == "σ 0.6"
    assert len(kept) >= 3 and not kept["selected"].any() and not after.unfinished
    assert kept["test_accuracy"].tolist() == before["test_accuracy"].tolist()

    search("digits", *LOOSE, "train.epochs=1", **DIGITS)
    assert cli("clean", "run").returncode == 0
    assert all(
        Path(f"run/trials/{trial}/weights.safetensors").exists() for trial in after.summary["trial_id"]
    )


@pytest.mark.parametrize(("gains", "seeds"), [((10, 11, 9), 3), ((7, 2, 6), 5), ((4, -3, 0), 3)])
def test_the_repeats_go_on_to_five_seeds_only_while_the_gain_is_open(tmp_path, gains, seeds):
    state = new_state(
        tmp_path, overrides=["search.confirm=pick", "families.noise.augment=[gaussian: {sigma: 1}]"]
    )
    queue = TrialQueue(state, parallel=2)
    while task := queue.next():
        complete(state, task.trial, noisy=50 + (gains[task.trial.seed % 3] if task.family == "noise" else 0))
        queue.ended(task)

    assert queue.is_finished
    assert sorted(entry.trial.seed for entry in state.entries()) == sorted([*range(seeds)] * 2)


@pytest.mark.slow
def test_nothing_is_repeated_if_there_is_no_gain_to_test():
    results = search("digits", "selection.min_clean_accuracy=100%", "train.epochs=1", **DIGITS)
    assert len(results.trials) == 2
