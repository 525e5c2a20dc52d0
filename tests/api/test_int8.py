"""`export --int8`: what it writes, what it refuses, and the tutorial's lines that run such a file."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

import raysearch
from raysearch.api import int8
from raysearch.api.comparison import comparison_settings
from raysearch.data.decode import Framing
from raysearch.errors import InputError
from raysearch.spec.metrics import CLEAN, METRICS
from tests.support import ROOT, TINY

NETS = """
import torch
from torch import nn


class Brittle(nn.Module):
    \"\"\"Each output has one huge weight, for an input that is always 0, so that the others round to 0.\"\"\"

    def __init__(self, classes):
        super().__init__()
        self.head = nn.Linear(65, classes)
        self.head.weight.data[:, 0] = 1e4

    def forward(self, images):
        return self.head(nn.functional.pad(images.flatten(1), (1, 0)))


class Elementwise(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.templates = nn.Parameter(torch.randn(classes, 64) / 8)

    def forward(self, images):
        return (images.flatten(1)[:, None] * self.templates).sum(2)
"""


def trained(folder, network):
    (folder / "int8_nets.py").write_text(NETS)
    spec = TINY | {"code": str(folder), "model": f"int8_nets:{network}", "families": {}}
    return raysearch.run(spec, folder / "run", in_process=True)


@pytest.fixture(scope="module")
def exported(searched, tmp_path_factory):
    """A folder with the float and the int8 file of one model, and what the second export returned."""
    folder = tmp_path_factory.mktemp("int8")
    results = raysearch.load(searched.out)
    results.export(to=folder / "model.onnx")
    return folder, results.export(to=folder / "small.onnx", int8=True, max_loss="10%")


@pytest.mark.slow
@pytest.mark.parametrize("names_the_data", [False, True])
def test_compare_gives_the_figures_that_the_export_gave(searched, exported, tmp_path, names_the_data):
    folder, written = exported
    data = searched.folder / "photos" if names_the_data else None

    compared = raysearch.compare(
        folder / "model.onnx", folder / "small.onnx", data=data, out=tmp_path / "out", in_process=True
    )

    assert compared.verdict["models"][1]["measures"] == written.measures
    assert {"test_accuracy", "corruption_accuracy"} <= set(written.measures)
    assert list(compared.summary["size_mb"]) == [written.float_size_mb, written.size_mb]
    assert not compared.runs["out"].manifest.data.warnings


@pytest.mark.slow
def test_the_int8_file_has_the_float_files_description(exported):
    folder, written = exported
    of_float, of_int8 = (
        json.loads((folder / f"{name}.onnx.json").read_text()) for name in ("model", "small")
    )

    assert of_int8 | {"sha256": None} == of_float | {"sha256": None, "int8": written.method}
    assert b"photos" not in (folder / "small.onnx").read_bytes()


@pytest.mark.slow
def test_a_private_file_cannot_name_code_for_a_comparison_to_run(exported, tmp_path):
    folder, _ = exported
    (tmp_path / "sent.onnx").write_bytes((folder / "small.onnx").read_bytes())
    private = json.loads((folder / "small.onnx.private.json").read_text())
    private["comparison"]["corruptions"]["names"] = ["fog", "theirs:corrupt", "snow+theirs:corrupt"]
    (tmp_path / "sent.onnx.private.json").write_text(json.dumps(private))

    _, assignments = comparison_settings([folder / "model.onnx", tmp_path / "sent.onnx"], None)

    final = json.loads(dict(assignment.split("=", 1) for assignment in assignments)["final"])
    assert final["corruptions"]["names"] == ["fog"]


@pytest.mark.slow
def test_the_command_prints_the_test_figures(searched, exported, cli, tmp_path):
    _, written = exported

    done = cli("export", searched.out, "--to", tmp_path / "a.onnx", "--int8", "--max-loss", "10%")

    assert (done.returncode, done.stderr) == (0, "")
    assert f"Clean accuracy: {written.measures['test_accuracy']['value']:.1%}" in done.stdout


@pytest.mark.slow
def test_a_model_that_quantises_badly_is_refused_and_nothing_is_replaced(cli, tmp_path):
    results = trained(tmp_path, "Brittle")
    (out := tmp_path / "out").mkdir()
    (out / "model.onnx").write_text("the last release")

    done = cli("export", tmp_path / "run", "--to", out / "model.onnx", "--int8", "--force")

    assert done.returncode == 3
    float_accuracy, *others = map(float, re.findall(r"clean accuracy ([\d.]+)%", done.stderr))
    assert float_accuracy == pytest.approx(100 * results.trials["clean_accuracy"].item(), abs=0.05)
    assert len(others) == 2 and max(others) < 30 < float_accuracy
    assert {file.name: file.read_text() for file in out.iterdir()} == {"model.onnx": "the last release"}


@pytest.mark.slow
def test_a_model_without_layers_to_quantise_says_so(tmp_path):
    with pytest.raises(InputError, match="cannot be quantised"):
        trained(tmp_path, "Elementwise").export(to=tmp_path / "model.onnx", int8=True)


def candidate(method, latency_ms, clean, corrupted):
    return int8._Candidate(method, b"", latency_ms, {CLEAN: clean, METRICS["corruptions"]: corrupted})


@pytest.mark.parametrize(
    ("latency_ms", "clean", "corrupted", "chosen"),
    [
        (5, 0.88, 0.78, "static"),
        (5, 0.90, 0.77, "weights alone"),
        (5, 0.87, 0.80, "weights alone"),
        (9.5, 0.90, 0.80, "weights alone"),
    ],
)
def test_a_quicker_file_must_keep_both_accuracies_and_be_clearly_quicker(
    latency_ms, clean, corrupted, chosen
):
    candidates = [candidate("weights alone", 10, 0.9, 0.8), candidate("static", latency_ms, clean, corrupted)]
    assert int8._choose(candidates, candidate("float32", 10, 0.9, 0.8), 0.02).method == chosen


@pytest.mark.parametrize(
    ("name", "flags", "cause"),
    [
        ("a.pt2", ["--int8"], "end in .onnx"),
        ("a.onnx", ["--max-loss", "1%"], "setting of --int8"),
        *(
            ("a.onnx", ["--int8", f"--max-loss={loss}"], "such as 2%")
            for loss in ("2", "1", "-1%", "nan", "x")
        ),
    ],
)
def test_a_bad_request_is_refused(searched, cli, tmp_path, name, flags, cause):
    done = cli("export", searched.out, "--to", tmp_path / name, *flags)
    assert done.returncode == 2 and cause in done.stderr and not list(tmp_path.iterdir())


def tutorial_script(folder):
    """The last block of Python on the page, as a file."""
    page = (ROOT / "docs" / "your-own-data.md").read_text()
    script = folder / "label.py"
    script.write_text(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1])
    return script


@pytest.mark.slow
@pytest.mark.parametrize("file", ["model.onnx", "small.onnx"])
def test_the_tutorials_lines_need_no_torch_and_label_as_the_run_does(searched, exported, tmp_path, file):
    folder, _ = exported
    (tmp_path / "model.onnx").write_bytes((folder / file).read_bytes())
    Image.new("RGB", (50, 30), (90, 200, 90)).save(tmp_path / "photo.jpg")
    absent = "import sys, runpy; sys.modules.update(torch=None, onnx=None, raysearch=None)"
    command = [sys.executable, "-c", f"{absent}; runpy.run_path({str(tutorial_script(tmp_path))!r})"]

    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert done.stdout == f"{searched.classes[1]}\n", done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("size", [(50, 31), (23, 64), (16, 16), (9, 12)])
def test_the_tutorials_lines_make_the_pixels_that_the_run_does(
    searched, exported, tmp_path, monkeypatch, size
):
    folder, _ = exported
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").write_bytes((folder / "model.onnx").read_bytes())
    noise = torch.randint(256, (*size, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    Image.fromarray(noise.numpy()).save("photo.jpg")
    framing = Framing.of(raysearch.load(searched.out).runs["run"].manifest.data)

    images = runpy.run_path(str(tutorial_script(tmp_path)))["images"]

    assert (255 * images[0]).round().tolist() == framing.render(Path("photo.jpg").read_bytes()).tolist()
