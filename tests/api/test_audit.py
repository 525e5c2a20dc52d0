"""Finished models, scored without training."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image, ImageOps
from torchvision import datasets, transforms

import raysearch
from raysearch.evaluation.base import Job
from raysearch.evaluation.kinds.pictures import MistakesEvaluation
from raysearch.evaluation.models import EvaluatedModel
from raysearch.hardware import Hardware
from raysearch.measure.evaluator import Evaluator
from raysearch.pipeline.audit_arguments import audit_spec
from raysearch.pipeline.preflight import gather
from raysearch.store.folder import Folder

QUICK = [
    "final.corruptions={names: [contrast, low_light, gaussian_noise, pixelate], severities: [1, 5]}",
    "final.attacks=[{name: pgd, images: 10, steps: 2}]",
]
SETS = [word for each in QUICK for word in ("--set", each)]


def plain_loop(project):
    """The loss and the answer of each test image, by its file."""
    steps = transforms.Compose([transforms.ToTensor(), transforms.Normalize(project.mean, project.std)])
    data, model = datasets.ImageFolder(project.folder / "photos" / "test", steps), project.network().eval()
    model.load_state_dict(torch.load(project.folder / "prod.pth"))
    found = {}
    for (image, label), (path, _) in zip(data, data.samples, strict=True):
        logits = model(image[None])[0]
        found[path] = (-logits.log_softmax(0)[label].item(), logits.argmax().item() == label)
    return found


def test_an_audit_agrees_with_a_plain_loop_and_shows_what_hurts(
    searched, cli, tmp_path, tmp_path_factory, monkeypatch
):
    monkeypatch.chdir(searched.folder)
    model = ["own_nets:Net", "--weights", "prod.pth", "--mean", "0.4,0.5,0.6", "--std", "0.1, 0.2, 0.3"]
    other = tmp_path_factory.mktemp("other")
    for file in searched.images("val")[0]:
        (other / file.parent.name).mkdir(exist_ok=True)
        ImageOps.mirror(Image.open(file)).save(other / file.parent.name / file.name)
    data = ["--data", "photos", "--set", f"data.shifted={{other: {other}}}"]
    done = cli("audit", *model, *data, *SETS, "--out", tmp_path, "--in-process")
    assert done.returncode == 0, done.stderr
    results, expected = raysearch.load(tmp_path), plain_loop(searched)
    (row,) = results.summary.to_dict("records")
    assert row["test_accuracy"] == np.mean([right for _, right in expected.values()])
    assert row["shifted_accuracy"] > 0.5 and np.isnan(row["mce"])
    assert (len(results.trials), len(results.corruptions), len(results.attacks), results.unfinished) == (
        0,
        8,
        1,
        [],
    )
    wrong = sorted((path for path in expected if not expected[path][1]), key=lambda path: -expected[path][0])
    assert list(results.mistakes["path"]) == wrong[:24] != []

    worst = results.corruptions.groupby("corruption")["accuracy"].mean().idxmin()
    page = (tmp_path / "report.html").read_text()
    for text in (done.stdout, page):
        assert "prod" in text and f"{row['test_accuracy']:.1%}" in text
        assert "Weak spot: under" in text
    words = (tmp_path / "report.md").read_text()
    assert words.split("at each severity")[1].splitlines()[4].startswith(f"| {worst} |")
    assert f"sure), {Path(wrong[0]).name}" in page and wrong[0] not in page
    assert "baseline" not in done.stdout and "pick" not in (tmp_path / "report.md").read_text()
    assert "prod" in repr(results)
    for command in ("status", "report", "plan", "select", "clean"):
        assert cli(command, tmp_path).returncode == 0, command
    assert "trains no model" in cli("export", tmp_path, "--to", "model.pth").stderr


@pytest.mark.slow
def test_modules_in_memory_are_audited_on_every_image_of_an_unsplit_folder(searched, tmp_path):
    trained, constant = searched.network(), searched.network()
    trained.load_state_dict(torch.load(searched.folder / "prod.pth"))
    torch.nn.init.zeros_(constant.head.weight)
    photos = shutil.copytree(searched.folder / "photos" / "test", tmp_path / "photos")
    options = {"mean": searched.mean, "std": searched.std, "overrides": QUICK, "in_process": True}
    results = raysearch.audit([trained, constant], photos, out=tmp_path / "run", **options)
    right = np.mean([right for _, right in plain_loop(searched).values()])
    assert results.overview().set_index("family")["test_accuracy"].to_dict() == {"Net": right, "Net_2": 1 / 3}
    assert trained.training, "the caller's module is left alone"
    report = (tmp_path / "run" / "report.md").read_text()
    assert set(re.findall(r"(Net\w*) [a-z ]*no class", report)) == {"Net_2"}
    more = raysearch.run(tmp_path / "run", overrides=["final.corruptions.names=[fog]"], in_process=True)
    assert (len(more.corruptions), more.unfinished) == (4, [])


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("resnet18", {"timm": "resnet18"}),
        ("torchvision:resnet18", {"torchvision": "resnet18"}),
        ("hf-hub:someone/model", {"timm": "hf-hub:someone/model"}),
        ("wrn-16-2", {"name": "wrn-16-2"}),
        ("nets:make", {"function": "nets:make"}),
    ],
)
def test_one_model_takes_several_weights(model, settings):
    spec = audit_spec([model], "digits", weights=["/a/best.pth", "/b/best.pth"])
    dumped = {name: own.model_dump(exclude_defaults=True) for name, own in spec.references.items()}
    assert dumped == {
        "best": settings | {"weights": "/a/best.pth"},
        "best_2": settings | {"weights": "/b/best.pth"},
    }


def test_a_timm_reference_sees_what_timms_own_transform_gives(tmp_path):
    network, random = timm.create_model("test_resnet", num_classes=2), np.random.default_rng(0)
    config = network.pretrained_cfg | {"num_classes": 2, "input_size": [3, 72, 72], "crop_pct": 0.75}
    safetensors.torch.save_file(network.state_dict(), tmp_path / "model.safetensors")
    about = {
        "architecture": "test_resnet",
        "num_classes": 2,
        "pretrained_cfg": config | {"interpolation": "bicubic"},
    }
    (tmp_path / "config.json").write_text(json.dumps(about))
    for number in range(4):
        (folder := tmp_path / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (120, 150, 3), np.uint8)).save(folder / f"{number}.png")
    spec = audit_spec([f"local-dir:{tmp_path}"], {"source": str(tmp_path / "photos"), "image_size": 72})
    context, _ = gather(spec, Folder(tmp_path / "run"))
    evaluator, subject, seen = (
        Evaluator(context, Hardware.here()),
        EvaluatedModel("key", reference=min(spec.references)),
        [],
    )
    evaluator.model(subject).register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].cpu()))
    evaluator.run(Job(MistakesEvaluation(data=""), (subject,)))
    timms = timm.data.create_transform((3, 72, 72), crop_pct=0.75, interpolation="bicubic", mean=[0], std=[1])
    expected = torch.stack([timms(Image.open(path)) for path in context.data.paths["test"]])
    torch.testing.assert_close(seen[0], expected, atol=1.01 / 255, rtol=0)


def test_the_plan_of_an_audit_counts_only_the_images_that_it_scores(searched, cli, tmp_path):
    space = json.loads(searched.spec.read_text())
    model = space["model"] | {"weights": str(searched.folder / "prod.pth")}
    data = {"source": str(searched.folder / "photos" / "val")}
    spec = tmp_path / "audit.yaml"
    spec.write_text(json.dumps({"code": str(searched.folder), "data": data, "references": {"prod": model}}))
    plan = json.loads(cli("plan", spec, "--out", tmp_path / "out", "--json").stdout)
    assert (plan["data"]["counts"], plan["trials"], plan["warnings"]) == ({"test": [20, 20, 20]}, [], [])
