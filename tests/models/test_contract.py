"""Whatever its source, a model gives the logits that it gives under its library's own preprocessing."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from raysearch import InputError
from raysearch.measure.context import Views
from raysearch.models import export_model
from raysearch.pipeline.audit_arguments import audit_spec
from raysearch.pipeline.preflight import gather
from raysearch.spec import load_spec
from raysearch.store.folder import Folder
from tests.models import published
from tests.models.published import CLASSES, TRANSFORMERS, put_photographs

SOURCES = [*TRANSFORMERS, "timm", "timm squash", "torchvision"]
RESAMPLING = 0.05
"""The error that is allowed, as a share of how far the logits of two photographs can lie apart."""


@pytest.fixture(autouse=True)
def photographs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put_photographs("photos", np.random.default_rng(0), count=12)


@pytest.fixture
def model(source, tmp_path, request):
    if source == "torchvision":
        return published.from_torchvision(request.getfixturevalue("cached_squeezenet"))
    if source.startswith("timm"):
        return published.from_timm(tmp_path / "model", crop_mode="squash" if "squash" in source else "center")
    return published.from_transformers(source, tmp_path / "model")


@torch.no_grad()
def assert_audit_matches(audited, model):
    spec = audit_spec([audited], "photos")
    context, _ = gather(spec, Folder("audit"))
    (name,) = spec.references
    data = context.views.get(name, Views()).clean or context.data
    images, _ = next(data.test.batches(12, "cpu"))

    found = context.reference(name)(images / 255)[:, [data.classes.index(label) for label in CLASSES]]

    expected = model.logits([Image.open(path) for path in data.paths["test"]])[:, :2]
    spread = (expected.amax(0) - expected.amin(0)).max()
    assert len(found) == 12 and spread > 1e-3
    assert (found - expected).abs().max() < RESAMPLING * spread


@pytest.mark.parametrize("source", SOURCES)
def test_an_audit_gives_the_librarys_logits(model):
    assert_audit_matches(model.settings, model)


@pytest.mark.slow
@pytest.mark.parametrize("ending", [".pt2", ".onnx", ".safetensors", ".pth"])
@pytest.mark.parametrize("source", SOURCES)
def test_a_search_starts_from_the_librarys_logits_and_its_export_keeps_them(model, ending):
    spec = load_spec(
        {
            "data": {"source": "photos", "image_size": model.side},
            "model": model.settings,
            "families": {"plain": {}},
        }
    )
    context, manifest = gather(spec, Folder("run"))
    start = context.task.build(spec.examples[0], context.data)
    data = manifest.data

    metadata = context.task.export_metadata(start, spec.model, data)
    export_model(start, file := f"export{ending}", shape=data.shape, classes=data.classes, metadata=metadata)

    assert_audit_matches(file if ending in (".pt2", ".onnx") else model.settings | {"weights": file}, model)


@pytest.mark.parametrize("source", ["ViTForImageClassification"])
def test_a_crop_in_place_of_a_squash_would_break_the_contract(model):
    def cropped(images):
        return model.logits([image.crop((0, 0, min(image.size), min(image.size))) for image in images])

    with pytest.raises(AssertionError):
        assert_audit_matches(model.settings, replace(model, logits=cropped))


@pytest.mark.slow
@pytest.mark.parametrize("source", ["MobileViTForImageClassification"])
def test_a_module_in_memory_gets_its_checkpoints_preprocessing(model, tmp_path):
    import transformers

    from raysearch.api.live_models import as_files

    module = transformers.AutoModelForImageClassification.from_pretrained(tmp_path / "model")
    with as_files([module], "photos", [], has_mean=False) as (file,):
        assert_audit_matches(file, model)


def test_a_processor_that_cannot_be_matched_stops_the_audit_with_the_difference(tmp_path):
    model = published.from_transformers(
        "Dinov2ForImageClassification", tmp_path / "model", do_center_crop=False
    )

    with pytest.raises(InputError, match=r"image processor.* raysearch 37×37"):
        gather(audit_spec([model.settings], "photos"), Folder("audit"))

    gather(audit_spec([model.settings], "photos", overrides=["data.image_size=32"]), Folder("audit"))
