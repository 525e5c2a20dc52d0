"""ONNX classifiers as other tools write them."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

import raysearch
from raysearch import InputError
from raysearch.models import load_reference
from raysearch.pipeline.audit_arguments import audit_spec
from raysearch.spec.recipe import Model
from tests.project import accuracy, audit, put
from tests.support import FORMAT_1

COLOURS = {"blue": (60, 60, 200), "green": (60, 200, 60), "red": (200, 60, 60)}
IMAGES = torch.randint(256, (5, 3, 8, 8), generator=torch.Generator().manual_seed(0)) / 255
node = helper.make_node


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(shape=("n", 3, 8, 8), weights=None, last=(), types=("FLOAT", "FLOAT"), metadata=None, **saving):
    """`z` is the channels' means times the weights. The `last` nodes lead from there to `y`."""
    nodes = [
        node("Cast", ["x"], ["floats"], to=TensorProto.FLOAT),
        node("ReduceMean", ["floats"], ["means"], axes=(1, 2) if shape[3] == 3 else (2, 3), keepdims=0),
        node("MatMul", ["means", "w"], ["z"]),
        *(last or [node("Identity", ["z"], ["y"])]),
    ]
    constants = {
        "w": np.float32(np.eye(3) if weights is None else weights),
        "scale": np.float32(1 / 255),
        "zero": np.int8(-128),
    }
    graph = helper.make_graph(
        nodes,
        "means",
        [helper.make_tensor_value_info("x", getattr(TensorProto, types[0]), shape)],
        [helper.make_tensor_value_info("y", getattr(TensorProto, types[1]), None)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    helper.set_model_props(model, metadata or {})
    onnx.save(model, "model.onnx", **saving)
    return "model.onnx"


def probabilities(file, classes=3, **settings):
    model = load_reference(Model(file=file, **settings), shape=(3, 8, 8), classes=classes, mean=[0], std=[1])
    return model(IMAGES).softmax(1)


def put_colours(names=COLOURS, side=8):
    random = np.random.default_rng(0)
    for name in names:
        for number in range(20):
            pixels = random.normal(COLOURS[name], 20, (side, side, 3))
            put(f"photos/{name}/{number}.png", pixels.clip(0, 255).astype(np.uint8))


SOFTMAX = [node("Softmax", ["z"], ["y"])]
QUANTISED = [node("Softmax", ["z"], ["p"]), node("QuantizeLinear", ["p", "scale", "zero"], ["q"])]
BYTES = {"Image.NominalPixelRange": "NominalRange_0_255"}
SECOND_FILE = {"save_as_external_data": True, "location": "model.onnx.data", "size_threshold": 0}
FILES = {
    "plain": {},
    "a batch of one": {"shape": (1, 3, 8, 8)},
    "a batch of two, and a softmax": {"shape": (2, 3, 8, 8), "last": SOFTMAX},
    "a softmax that only its values show": {
        "last": [node("Softmax", ["z"], ["p"]), node("Abs", ["p"], ["y"])]
    },
    "channels last": {"shape": ("n", 8, 8, 3)},
    "bytes": {"shape": ("n", "h", "w", 3), "types": ("UINT8", "FLOAT"), "weights": np.eye(3) / 255},
    "bytes, with the mean that the graph takes off": {
        "types": ("UINT8", "FLOAT"),
        "weights": np.eye(3) / 255,
        "metadata": {"mean": "127.5", "std": "127.5"},
    },
    "a range": {"weights": np.eye(3) / 255, "metadata": BYTES},
    "a range around zero": {
        "weights": np.eye(3) / 2,
        "metadata": {"Image.NominalPixelRange": "Normalized_1_1"},
    },
    "a mean in grey levels": {"weights": np.eye(3) / 5, "metadata": {"mean": "[102]", "std": "[51]"}},
    "blue first": {"weights": np.eye(3)[::-1], "metadata": {"Image.BitmapPixelFormat": "Bgr8"}},
    "weights in a second file": SECOND_FILE,
    "whole numbers out": {"last": [*QUANTISED, node("Identity", ["q"], ["y"])], "types": ("FLOAT", "INT8")},
    "rounded probabilities": {"last": [*QUANTISED, node("DequantizeLinear", ["q", "scale", "zero"], ["y"])]},
}


@pytest.mark.parametrize("form", FILES)
def test_each_form_gives_the_same_probabilities(form):
    tolerance = 4e-3 if form in ("whole numbers out", "rounded probabilities") else 1e-5
    found = probabilities(write(**FILES[form]))
    torch.testing.assert_close(found, IMAGES.mean((2, 3)).softmax(1), atol=tolerance, rtol=0)


@pytest.mark.parametrize("last", ["Sigmoid", "Identity"])
def test_one_output_is_for_the_second_of_two_classes(last):
    file = write(weights=[[1], [0], [0]], last=[node(last, ["z"], ["y"])])
    torch.testing.assert_close(probabilities(file, classes=2)[:, 1], IMAGES[:, 0].mean((1, 2)).sigmoid())


def test_settings_replace_the_metadata():
    file = write(metadata=BYTES | {"Image.BitmapPixelFormat": "Bgr8"})
    found = probabilities(file, mean=(0,), std=(0.5,), bgr=False)
    torch.testing.assert_close(found, (2 * IMAGES.mean((2, 3))).softmax(1))


@pytest.mark.slow
@pytest.mark.parametrize(
    "names", ["{0: 'red', 1: 'green', 2: 'blue'}", '["red", "green", "blue"]', "red,green,blue"]
)
def test_named_classes_are_matched_and_one_that_the_images_lack_can_still_be_answered(names):
    put_colours(["blue", "red"])
    for file in Path("photos/red").glob("?.png"):
        Image.open(file).convert("RGB", (0, 1, 0, 0, 1, 0, 0, 0, 0, 0, 1, 0)).save(file)

    results = audit(write(metadata={"names": names}))

    assert accuracy(results) == 0.75
    assert set(results.mistakes["predicted"]) == {"green"}


def test_a_file_that_takes_blue_first_unannounced_stops_the_audit_until_it_is_told():
    put_colours()
    file = write(weights=8 * np.eye(3), last=SOFTMAX)

    with pytest.raises(InputError, match=r"blue first.* 33%.* 100%.*--bgr"):
        audit(file, "photos", "data.classes=alphabetical", mean=[0], std=[1])

    results = audit(file, bgr=True)
    assert accuracy(results) == 1
    line = "8×8, centre crop, bilinear, BGR, values 0 to 1 → probabilities (from its graph and the settings)"
    assert line in Path("runs/audit_model/report.md").read_text()


def test_a_good_model_that_blue_first_would_help_a_little_is_not_refused():
    random = np.random.default_rng(0)
    for number in range(80):
        pixels = random.integers(0, 40, (8, 8, 3), np.uint8) + np.uint8(200 * (number % 2))
        if number < 8:
            pixels[..., 0] = 240 - pixels[..., 0]
        put(f"photos/{number % 2}/{number}.png", pixels)
    reads_red = write(weights=[[1], [0], [0]])

    assert accuracy(audit(reads_red, mean=[0.5], std=[0.1])) == 0.9


@pytest.mark.slow
def test_a_run_keeps_the_weights_of_a_second_file():
    put_colours()
    audit(write(weights=np.eye(3)[::-1], **SECOND_FILE), out="audit")
    for file in Path().glob("model.onnx*"):
        file.unlink()

    assert accuracy(raysearch.run("audit", overrides=["selection.sigmas=0.2"], in_process=True)) == 1


@pytest.mark.parametrize("location", ["../weights.data", "link.data"])
def test_no_weights_are_read_from_outside_the_models_folder(location, tmp_path):
    write(**SECOND_FILE | {"location": "weights.data"})
    model = onnx.load("model.onnx", load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location
    Path("inner").mkdir()
    Path("inner/link.data").symlink_to(tmp_path / "weights.data")
    Path("inner/model.onnx").write_bytes(model.SerializeToString())

    with pytest.raises(InputError, match="outside its folder"):
        probabilities("inner/model.onnx")


def test_a_file_that_cannot_be_fed_is_refused_with_the_cause():
    with pytest.raises(InputError, match=r"N×C×H×W or N×H×W×C.*It takes 1×5×8×8"):
        probabilities(write(shape=(1, 5, 8, 8)))
    Path("model.onnx").write_text("text")
    with pytest.raises(InputError, match="cannot be loaded as ONNX"):
        probabilities("model.onnx")


def test_plan_shows_what_a_file_takes(cli):
    put_colours()
    write(shape=(1, 8, 8, 3), types=("UINT8", "FLOAT"), last=SOFTMAX, metadata={"names": "red,green,blue"})
    Path("audit.yaml").write_text("data: {source: photos}\nreferences: {prod: model.onnx}")

    shown = " ".join(cli("plan", "audit.yaml").stdout.split())

    assert "prod: 8×8, centre crop, bilinear, RGB, NHWC, values 0 to 255 → probabilities for 3 named" in shown


def test_bgr_beside_an_export_is_meant_for_the_other_model():
    export = FORMAT_1.with_name("format-3") / "exports" / "model.onnx"
    spec = audit_spec([write(), export], "digits", bgr=True)
    assert [model.bgr for model in spec.references.values()] == [True, None]
