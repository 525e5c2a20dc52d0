"""An export does not tell which images it learnt from. Its private file does, where it lies beside it."""

import json
import zipfile
from pathlib import Path

import pytest

import raysearch
from raysearch.spec.recipe import Model
from raysearch.store.description import read_description
from tests.project import audit, put_levels, search
from tests.support import FORMAT_1

pytestmark = pytest.mark.usefixtures("in_project")


@pytest.fixture
def searched(random):
    put_levels(random, count=60)
    return search("photos", "train.epochs=1")


@pytest.mark.slow
@pytest.mark.parametrize("file", ["model.pt2", "model.safetensors"])
def test_only_the_private_file_lists_the_images(searched, file, caplog):
    searched.export("baseline", file)
    private = Path(f"{file}.private.json")
    model = file if file.endswith(".pt2") else {"function": "plain_nets:make", "weights": file}
    digests = json.loads(private.read_text())["images"]["trained"].encode()
    public = [path.read_bytes() for path in Path().glob("model.*") if path != private]
    if file.endswith(".pt2"):
        with zipfile.ZipFile(file) as archive:
            public += [archive.read(name) for name in archive.namelist()]
    assert not any(digests in content for content in public)
    assert private.stat().st_mode & 0o077 == 0

    tested = len(audit(model, out="beside").labels)
    assert tested < 30 and "private file" not in caplog.text

    private.unlink()
    assert len(audit(model, out="without").labels) == 60
    assert f"{private}, is not beside it" in caplog.text

    # The first audit has kept its own copies.
    Path(file).unlink()
    assert len(raysearch.run("beside", in_process=True).labels) == tested


def test_an_export_of_format_3_still_lists_them_itself():
    file = FORMAT_1.with_name("format-3") / "exports" / "model.onnx"
    assert read_description(Model(file=str(file))).training_images
