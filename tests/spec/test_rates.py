"""The learning rate of a configuration that sets none."""

import pytest

from raysearch.spec import dump_spec, load_spec
from raysearch.spec.document import parse
from tests.support import complete, new_state

DINO = {"transformers": "facebook/dinov2-small"}
RESNET = {"timm": "resnet18.a1_in1k", "pretrained": True}
UNKNOWN = {"timm": "efficientnet_b0", "pretrained": True}
ADAMW = {"data": {"source": "digits"}, "train": {"optimizer": "adamw"}}


@pytest.mark.parametrize(
    ("model", "rate"),
    [
        (DINO, 2e-5),
        ({"timm": "vit_small_patch14_dinov2.lvd142m", "pretrained": True}, 2e-5),
        (RESNET, 2e-4),
        ({"torchvision": "mobilenet_v3_large", "pretrained": True}, 2e-4),
        ({"timm": "resnet18d", "pretrained": True}, 1e-4),
        (UNKNOWN, 1e-4),
        (RESNET | {"pretrained": False}, 1e-3),
    ],
)
def test_each_network_gets_its_own(model, rate):
    assert load_spec(ADAMW | {"model": model}).examples[0].train.lr == rate


def test_it_is_resolved_for_each_model_of_a_family_and_stays_so_when_saved():
    spec = load_spec(ADAMW | {"model": UNKNOWN, "families": {"all": {"model": [DINO, RESNET]}}})
    for read in (spec, load_spec(parse(dump_spec(spec), "saved"))):
        assert [example.train.lr for example in read.examples] == [1e-4, 2e-5, 2e-4]


def test_a_rate_that_is_given_holds_for_every_model():
    space = ADAMW | {"model": UNKNOWN, "families": {"all": {"model": [DINO, RESNET]}}}
    assert {example.train.lr for example in load_spec(space, ["train.lr=0.01"]).examples} == {0.01}


def test_a_run_that_began_with_the_former_rates_keeps_them():
    assert load_spec(ADAMW | {"model": DINO}, defaults=2).examples[0].train.lr == 1e-4


def test_a_family_that_is_based_on_a_pick_gets_the_rate_of_its_model_and_z_follows_the_best_probe(tmp_path):
    families = {
        "backbones": {"model": [RESNET, DINO]},
        "tuned": {"based_on": "backbones", "train": {"freeze": "batch_norm"}},
        "runner_up": {"based_on": "backbones", "rank": 2, "train": {"freeze": "batch_norm"}},
    }
    space = ADAMW | {
        "model": RESNET,
        "families": families,
        "selection": {"min_clean_accuracy": "backbones - 2%"},
    }
    state = new_state(tmp_path, space, ["train.freeze=backbone"])
    for _, trial in state.entries():
        complete(state, trial, clean=90 if trial.configuration.model.transformers else 70)

    state.update()

    rates = {family: trial.configuration.train.lr for family, trial in state.entries()}
    assert (rates["tuned"], rates["runner_up"]) == (2e-5, 2e-4)
    assert state.picks()["min_clean_accuracy"].tolist() == pytest.approx([0.88, 0.88])
