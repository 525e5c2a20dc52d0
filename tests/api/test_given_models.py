"""An export's description decides how it is fed. A model without one must show that it is fed rightly."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from torch import nn

import raysearch
from raysearch import InputError
from tests.project import accuracy, audit, noise, put, put_levels, search
from tests.support import slow_cases

pytestmark = pytest.mark.usefixtures("in_project")

NET = "plain_nets:make"


@pytest.fixture
def searched(random):
    put_levels(random, size=(20, 20))
    results = search("photos", "data.image_size=12", "train.epochs=10")
    results.export("baseline", "model.pth")
    assert accuracy(results, "baseline") > 0.6
    return results


def held_out(results):
    return set(results.labels["path"])


@pytest.mark.parametrize("form", ["model.pth", *slow_cases("model.pt2", "in memory")])
def test_an_audit_of_an_export_has_its_size_and_normalisation_and_only_its_test_images(searched, form):
    if form == "model.pt2":
        searched.export("baseline", form)
    model = {"model.pth": {"function": NET, "weights": form}, "in memory": searched.model("baseline")}
    audited = audit(model.get(form, form))
    (run,) = audited.runs.values()

    assert run.manifest.data.shape == (3, 12, 12)
    assert held_out(audited) == set(searched.labels.query("split == 'test'")["path"])
    assert accuracy(audited) == pytest.approx(accuracy(searched, "baseline"))


@pytest.mark.slow
def test_an_audit_leaves_out_other_copies_of_the_photographs_that_trained_an_export(random):
    for folder, copy, count in (("photos", "a", 20), ("more", "b", 30)):
        for number in range(count):
            put(f"{folder}/{number % 2}/{number}_jpg.rf.{copy * 32}.png", noise(random))
    searched = search()
    searched.export("baseline", "model.pth")
    assert (
        len(audit(NET, "more", weights="model.pth").labels) == (searched.labels["split"] == "test").sum() + 10
    )


def test_classes_are_matched_by_name_even_if_the_data_lacks_some(searched, random):
    put_levels(random, "new", "abc", size=(20, 20))
    whole = audit(NET, "new", weights="model.pth").classes.set_index("class_name")["test_accuracy"]
    shutil.rmtree("new/a")
    Path("new/c").rename("new/C")
    part = audit(NET, "new", weights="model.pth").classes.set_index("class_name")["test_accuracy"]

    assert part.dropna().to_dict() == whole[["b", "c"]].to_dict()
    Path("new/C").rename("new/zebra")
    with pytest.raises(InputError, match="model lacks: zebra"):
        audit(NET, "new", weights="model.pth")


@pytest.mark.slow
def test_exports_with_other_sizes_and_orders_are_audited_together(searched, random):
    other = search("photos", "data.classes=[c, a, b]", "data.image_size=16", "train.epochs=10", out="other")
    other.export("baseline", "other.pt2")
    put_levels(random, "new", size=(20, 20))
    together = audit([{"function": NET, "weights": "model.pth"}, "other.pt2"], "new")
    assert accuracy(together, "other") == pytest.approx(accuracy(audit("other.pt2", "new")), abs=0.05)


@pytest.mark.slow
def test_a_search_from_an_export_neither_selects_nor_tests_on_its_training_images(searched):
    model = {"function": NET, "weights": "model.pth"}
    tuned = search("photos", "data.test=50%", "data.validation=10%", out="tuned", model=model)
    assert held_out(tuned) <= held_out(searched)
    assert accuracy(tuned, "original") > 0.6

    Path("model.pth").unlink()
    Path("model.pth.json").unlink()
    assert held_out(raysearch.run("tuned", in_process=True)) == held_out(tuned)


def test_a_description_that_contradicts_the_settings_or_the_weights_stops_the_audit(searched):
    with pytest.raises(InputError, match=r"Remove .*`mean` and `std`"):
        audit(NET, weights="model.pth", mean=[0], std=[1])
    torch.save(searched.model("noise").network.state_dict(), "model.pth")
    with pytest.raises(InputError, match="describes other weights"):
        audit(NET, weights="model.pth")


def test_an_unknown_normalisation_is_asked_for(searched):
    Path("model.pth.json").write_text('{"my": "notes"}')
    with pytest.raises(InputError, match="Give the `mean` and `std`"):
        audit(NET, weights="model.pth")
    with pytest.raises(InputError, match="Give the `mean` and `std`"):
        audit(searched.model("baseline").network)


@pytest.mark.slow
def test_a_timm_model_in_memory_gets_its_own_normalisation(random):
    put_levels(random, count=30, size=(32, 32))
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", num_classes=3).eval()
    config = network.pretrained_cfg
    found = [
        audit(network, "photos", "data.classes=[a, b, c]", out=f"audit{len(given)}", **given).mistakes["loss"]
        for given in ({}, {"mean": config["mean"], "std": config["std"]})
    ]
    assert len(found[0]) and found[0].tolist() == pytest.approx(found[1].tolist())


def perfect_model(random, order):
    """An image's class is its one bright row, and the outputs are the classes in `order`."""
    for number in range(120):
        pixels = noise(random, 12) // 8
        pixels[number % 12] += 200
        put(f"photos/{number % 12}/{number}.png", pixels)
    linear = nn.Linear(3 * 12 * 12, 12, bias=False).requires_grad_(False)
    linear.weight.copy_(torch.eye(12)[order][:, None, :, None].expand(12, 3, 12, 12).flatten(1))
    return nn.Sequential(nn.Flatten(), linear)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("order", "setting"),
    [
        (sorted(range(12), key=str), "alphabetical"),
        ([1, 0, *range(2, 12)], "['1', '0', '2', '3', '4', '5', '6', '7', '8', '9', '10', '11']"),
    ],
)
def test_outputs_in_another_order_stop_the_audit_and_the_named_order_mends_it(random, order, setting):
    model = perfect_model(random, order)
    with pytest.raises(InputError, match="another order") as refusal:
        audit(model, mean=[0], std=[1])
    assert f"data.classes: {setting}." in str(refusal.value)
    assert accuracy(audit(model, "photos", f"data.classes={setting}", mean=[0], std=[1])) == 1


@pytest.mark.slow
def test_a_foreign_file_that_wants_normalised_pixels_stops_the_audit(random):
    for number in range(80):
        put(f"photos/{'ab'[number % 2]}/{number}.png", noise(random) // 4 + np.uint8(40 + 110 * (number % 2)))
    linear = nn.Linear(192, 2, bias=False).requires_grad_(False)
    linear.weight.copy_(torch.tensor([[-1.0], [1.0]]))
    dynamic = ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(
        nn.Sequential(nn.Flatten(), linear), (torch.rand(2, 3, 8, 8),), dynamic_shapes=dynamic
    )
    torch.export.save(program, "foreign.pt2")

    with pytest.raises(InputError, match=r"another normalisation.* 50% right, and 100%"):
        audit("foreign.pt2")
    assert accuracy(audit("foreign.pt2", mean=[0.5], std=[0.5])) == 1
