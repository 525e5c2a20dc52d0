"""What comes out of a run, against the run's own answers."""

import csv
import io
import json
import pickle

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets
from torchvision.transforms import v2

import raysearch
from raysearch.augment.standalone import StandaloneAugmentation
from raysearch.errors import InputError
from raysearch.spec import load_spec
from tests.support import TINY


@pytest.fixture(scope="module")
def answers(searched):
    """The shipped model's logits for the test files, checked against what the run recorded of each."""
    results, (files, pixels, labels) = raysearch.load(searched.out), searched.images("test")
    logits = results.model()(pixels).detach()
    pick = results.verdict["trial_id"]
    bits = results.outcomes.query(f"trial_id == '{pick}' and split == 'test' and measure == 'clean'")[
        "bits"
    ].item()
    recorded = dict(
        zip(
            results.labels.query("split == 'test'")["path"],
            np.unpackbits(np.frombuffer(bits, np.uint8)),
            strict=False,
        )
    )
    assert [recorded[str(file)] for file in files] == (logits.argmax(1) == labels).tolist()
    assert len(set(recorded.values())) == 2
    return logits


@pytest.mark.parametrize("ending", ["pt2", "onnx", "safetensors", "pth"])
def test_each_format_gives_the_runs_own_predictions(searched, answers, cli, tmp_path, ending):
    file, (_, pixels, _) = tmp_path / f"model.{ending}", searched.images("test")
    done = cli("export", searched.out, "--to", file)
    assert (done.returncode, done.stderr) == (0, "")
    if ending == "pt2":
        model = torch.export.load(file, extra_files=(extra := {"raysearch.json": ""})).module()
        about = json.loads(extra["raysearch.json"])
    else:
        about = json.loads(file.with_name(f"{file.name}.json").read_text())
    if ending == "onnx":
        import onnxruntime

        session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])

        def model(images):
            return torch.from_numpy(session.run(None, {"images": images.contiguous().numpy()})[0])

    elif ending != "pt2":
        model = searched.network().eval()
        model.load_state_dict(
            (torch.load if ending == "pth" else safetensors.torch.load_file)(file), strict=True
        )
    steps = about["preprocessing"]
    images = v2.Normalize(steps["mean"], steps["std"])(pixels)
    logits = torch.cat([model(images[:1]), model(images[1:])])
    torch.testing.assert_close(logits, answers, atol=1e-4, rtol=1e-4)
    assert torch.equal(logits.argmax(1), answers.argmax(1))
    assert (about["classes"], steps["resize"], steps["crop"]) == (list(searched.classes), 16, [16, 16])


def test_predict_gives_the_runs_own_predictions(searched, answers, cli):
    done = cli("predict", searched.out, searched.folder / "photos" / "test")
    rows = list(csv.DictReader(io.StringIO(done.stdout)))
    assert (done.returncode, list(rows[0])) == (0, ["path", "label", "probability"])
    assert [row["path"] for row in rows] == list(map(str, searched.images("test")[0]))
    assert [row["label"] for row in rows] == [searched.classes[answer] for answer in answers.argmax(1)]
    assert [float(row["probability"]) for row in rows] == pytest.approx(answers.softmax(1).amax(1), abs=1e-5)


def test_predict_names_what_it_cannot_read_and_labels_the_rest(searched, cli, tmp_path):
    Image.new("LA", (40, 30)).save(tmp_path / "grey.PNG")
    for name in ("broken.jpg", "notes.txt", ".hidden.png"):
        (tmp_path / name).write_text("no image")
    done = cli("predict", searched.out, tmp_path)
    assert (done.returncode, done.stdout.count("\n"), done.stderr.count("\n")) == (1, 2, 1)
    assert "grey.PNG" in done.stdout and "broken.jpg" in done.stderr
    assert cli("predict", searched.out, tmp_path / "absent").returncode == 2


def test_a_pick_that_missed_z_is_exported_only_by_name_and_with_a_warning(project, cli, tmp_path):
    project.run("selection.min_clean_accuracy=100%")
    for command in (["export", "--to", tmp_path / "model.pth"], ["predict", project.folder / "photos"]):
        refused = cli(command[0], project.out, *command[1:])
        assert refused.returncode == 2 and "--family NAME" in refused.stderr
    results = raysearch.load(project.out)
    for take in (results.model, results.transform, lambda: raysearch.compare(project.out, project.out)):
        with pytest.raises(InputError, match="no model to ship"):
            take()

    done = cli("export", project.out, "--family", "noise", "--to", tmp_path / "model.pth")
    assert (done.returncode, "missed Z" in done.stderr) == (0, True)
    assert (
        "should end in"
        in cli("export", project.out, "--family", "noise", "--to", tmp_path / "model.h5").stderr
    )


@pytest.mark.parametrize("kind", ["PIL", "uint8", "float", "half", "uint8 batch", "float batch"])
def test_a_transform_returns_the_kind_that_it_is_given(searched, kind):
    transform, batch = raysearch.load(searched.out).transform("noise"), searched.images("test")[1][:4]
    given = batch if "batch" in kind else batch[0]
    given = given.mul(255).byte() if "uint8" in kind else given.half() if kind == "half" else given
    given = v2.functional.to_pil_image(given) if kind == "PIL" else given
    torch.manual_seed(0)
    first, second = np.asarray(result := transform(given)), np.asarray(transform(given))
    assert (type(result), first.shape, first.dtype) == (type(given), np.shape(given), np.asarray(given).dtype)
    assert not np.array_equal(first, second)
    torch.manual_seed(0)
    assert np.array_equal(pickle.loads(pickle.dumps(transform))(given), first)


def test_a_transform_keeps_gamma(searched):
    transform, image = raysearch.load(searched.out).transform("bass"), searched.images("test")[1][0]
    torch.manual_seed(0)
    changed = [not torch.equal(transform(image), image) for _ in range(200)]
    assert 0.15 < np.mean(changed) < 0.35
    with pytest.raises(InputError, match="before the normalisation"):
        transform(searched.normalized(image))


def test_a_transform_works_in_compose_and_in_loader_workers(searched):
    transform = raysearch.load(searched.out).transform("noise")
    steps = v2.Compose([v2.ToImage(), transform, v2.ToDtype(torch.float32, scale=True)])
    same = torch.utils.data.Subset(datasets.ImageFolder(searched.folder / "photos" / "test", steps), [0] * 4)
    torch.manual_seed(0)
    images = torch.cat([batch for batch, _ in DataLoader(same, num_workers=2)])
    assert images.shape == (4, 3, 16, 16) and len(images.unique(dim=0)) == 4
    assert steps(Image.new("RGB", (16, 16)), 2)[1] == 2


def test_a_transform_that_mixes_labels_returns_them():
    spec = load_spec(TINY | {"families": {"mix": {"augment": ["mixup"]}}})
    transform = StandaloneAugmentation(spec.examples[-1], (0.5,), classes=2)
    torch.manual_seed(0)
    images, labels = transform(torch.arange(2.0).repeat(8).reshape(16, 1, 1, 1), torch.arange(2).repeat(8))
    torch.testing.assert_close(images.flatten(), labels[:, 1])
    with pytest.raises(InputError, match="mixes labels"):
        transform(images[0])
