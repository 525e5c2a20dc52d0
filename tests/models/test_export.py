import json
import subprocess
import sys

import pytest
import torch

from raysearch.attacks import pgd
from raysearch.errors import InputError
from raysearch.models import build_model, export_model, load_reference, weights_digest
from raysearch.spec.recipe import Balance, Model, Train

DATA = {"shape": (3, 12, 10), "classes": 2, "mean": [0.5] * 3, "std": [0.25] * 3}

WITHOUT_RAYSEARCH = """
import sys, torch
sys.modules["raysearch"] = None
extra = {"raysearch.json": ""}
model = torch.export.load("model.pt2", extra_files=extra).module()
images, expected = torch.load("expected.pt")
for size in (1, 2, 40):
    torch.testing.assert_close(model(images[:size]), expected[:size])
print(extra["raysearch.json"])
"""


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A channels-last model in training mode, with BaSS and DropBlock, and the file it was written to."""
    torch.manual_seed(0)
    model = build_model(Model(name="small"), **DATA, train=Train(balance=Balance(), dropblock=0.9))
    path = tmp_path_factory.mktemp("export") / "new" / "model.pt2"
    model.to(memory_format=torch.channels_last)
    export_model(model, path, shape=DATA["shape"], classes=["chat", "élan"], metadata={"seed": 3})
    assert model.training
    return model.eval(), path


@pytest.mark.slow
def test_runs_without_raysearch_at_any_batch_size(exported):
    model, path = exported
    images = torch.rand(40, *DATA["shape"])
    torch.save((images, model(images).detach()), path.with_name("expected.pt"))
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_RAYSEARCH], cwd=path.parent, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stderr
    description = json.loads(done.stdout)
    assert description["classes"] == ["chat", "élan"]
    assert description["seed"] == 3
    assert description["preprocessing"]["shape"] == [3, 12, 10]
    assert description["preprocessing"]["range"] == [0, 1]


def test_comes_back_as_a_reference_that_can_be_attacked(exported):
    model, path = exported
    reference = load_reference(Model(file="elsewhere.pt2"), **DATA, exported=path.read_bytes())
    digest = weights_digest(reference)
    reference = reference.eval().to("cpu", memory_format=torch.channels_last)
    images = torch.rand(3, *DATA["shape"]).contiguous(memory_format=torch.channels_last).requires_grad_()

    torch.testing.assert_close(*(torch.autograd.grad(m(images).sum(), images)[0] for m in (reference, model)))
    labels = model(images).argmax(dim=1)
    ours, theirs = (pgd(m, images, labels, "Linf", 0.1, steps=2) for m in (reference, model))
    assert ours.broken_by == theirs.broken_by
    assert (
        digest == weights_digest(reference) == weights_digest(load_reference(Model(file=str(path)), **DATA))
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_reference_file_moves_to_the_gpu(exported):
    model, path = exported
    reference, images = load_reference(Model(file=str(path)), **DATA).cuda(), torch.rand(3, *DATA["shape"])
    torch.testing.assert_close(reference(images.cuda()).cpu(), model(images), atol=1e-2, rtol=1e-2)


def test_a_reference_file_that_does_not_fit_is_refused(exported):
    _, path = exported
    with pytest.raises(InputError, match="cannot take 3×32×32"):
        load_reference(Model(file=str(path)), **DATA | {"shape": (3, 32, 32)})
    with pytest.raises(InputError, match=r"not a torch\.export file"):
        load_reference(Model(file=str(path)), **DATA, exported=path.read_bytes()[:1000])


def test_an_unwritable_path_is_named_and_nothing_is_left(tmp_path):
    (tmp_path / "model.pt2").mkdir()
    with pytest.raises(InputError, match=r"model\.pt2 is a folder"):
        export_model(
            torch.nn.Flatten(), tmp_path / "model.pt2", shape=(2, 1, 1), classes=["a", "b"], metadata={}
        )
    assert [path.name for path in tmp_path.iterdir()] == ["model.pt2"]

    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"cannot write .*model\.pth"):
        export_model(
            torch.nn.Flatten(), tmp_path / "file/model.pth", shape=(2, 1, 1), classes=[], metadata={}
        )
