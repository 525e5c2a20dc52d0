"""Nothing of the user's is lost, leaks or is run."""

import csv
import io
import json
import os
import shutil
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import raysearch
from raysearch import InputError
from raysearch.passwords import without_passwords
from raysearch.store.folder import Folder
from tests.project import accuracy, audit, put_levels, search, space

pytestmark = pytest.mark.usefixtures("in_project")


@pytest.fixture
def searched(random):
    put_levels(random, classes=["=1+1", "-2", "@x"])
    return search()


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.mark.parametrize("mine", ["prod.pth", "prod.pth.json"])
def test_export_replaces_a_file_only_with_force(searched, cli, mine):
    Path(mine).write_text("mine")
    before, refused = contents(), cli("export", "run", "--to", "prod.pth")
    assert (refused.returncode, contents()) == (2, before)
    assert f"{mine} exists" in refused.stderr and "--force" in refused.stderr

    assert cli("export", "run", "--to", "prod.pth", "--force").returncode == 0
    assert set(contents()) == {"plain_nets.py", "prod.pth", "prod.pth.json", "prod.pth.private.json"}
    assert Path(mine).read_bytes() != b"mine"


@pytest.mark.slow
@pytest.mark.parametrize("is_there", [False, True])
@pytest.mark.parametrize("failing", ["prod.pth", "prod.pth.json"])
def test_a_model_and_its_description_are_written_together_or_not_at_all(
    searched, monkeypatch, is_there, failing
):
    if is_there:
        searched.export("baseline", "prod.pth")
    before, replace = contents(), Path.replace

    def interrupted(path, target):
        if "new" in path.name and target.name == failing:
            raise KeyboardInterrupt
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        searched.export("noise", "prod.pth", force=True)
    assert contents() == before


def test_an_export_holds_no_absolute_path(random, tmp_path):
    put_levels(random)
    Path("steps.py").write_text("def paste(images, generator, folder):\n    return images\n")
    results = search(families={"own": {"augment": [{"steps:paste": {"folder": f"{tmp_path}/stickers"}}]}})
    for name in ("model.pt2", "model.pth"):
        results.export("own", name)

    assert json.loads(Path("model.pth.json").read_text())["settings"]["paste_folder"] == "stickers"
    for name, content in contents().items():
        assert str(tmp_path).encode() not in content and b"site-packages" not in content, name


@pytest.mark.slow
def test_an_audit_replaces_neither_an_audit_of_other_data_nor_a_search(searched, random):
    searched.export("baseline", "model.pt2")
    put_levels(random, "night", ["=1+1", "-2", "@x"], count=12)
    audits = [audit("model.pt2", data) for data in ("photos", "night", "photos")]

    assert [next(iter(each.runs)) for each in audits] == ["audit_model", "audit_model_2", "audit_model"]
    put_levels(random, "night", ["=1+1", "-2", "@x"], count=15)
    assert list(audit("model.pt2", "night").runs) == ["audit_model_3"]
    for out, held in (("runs/audit_model_2", "an audit of other images, from .*night"), ("run", "a search")):
        with pytest.raises(InputError, match=f"holds {held}.* replace"):
            audit("model.pt2", "photos", out=out)


def test_no_cell_of_predict_starts_a_formula_and_the_models_prints_stay_out(searched, cli):
    for number, folder in enumerate(Path("photos").iterdir()):
        shutil.copy(next(folder.iterdir()), f"={number}.png")
    done = cli("predict", "run", "=0.png", "=1.png", "=2.png")
    header, *rows = csv.reader(done.stdout.splitlines())

    assert header == ["path", "label", "probability"] and "building" in done.stderr
    assert [row[0] for row in rows] == ["./=0.png", "./=1.png", "./=2.png"]
    assert {row[1] for row in rows} <= {"'=1+1", "'-2", "'@x"}


def test_an_audit_runs_nothing_that_is_pickled_in_a_pt2(searched, tmp_path):
    class Marker:
        def __reduce__(self):
            return os.makedirs, (str(tmp_path / "ran"), 0o777, True)

    searched.export("baseline", "plain.pt2")
    torch.save(((torch.rand(2, 3, 8, 8),), {"extra": Marker()}), marked := io.BytesIO())
    with zipfile.ZipFile("plain.pt2") as plain, zipfile.ZipFile("model.pt2", "w") as model:
        for name in plain.namelist():
            model.writestr(name, marked.getvalue() if "sample_inputs/" in name else plain.read(name))

    Path("plain.pt2.private.json").unlink()  # The altered copy has none, and both must get the same images.
    assert accuracy(audit("model.pt2")) == accuracy(audit("plain.pt2", trust=True))
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("s3://key:se/cr+et@bucket/run?region=x", "s3://bucket/run?region=x"),
        ("Cannot open postgresql://me:p@ss@db:5432/mlflow.", "Cannot open postgresql://db:5432/mlflow."),
        ("http://me@corp.com:secret@host/a", "http://host/a"),
        ("https://token@host/a", "https://host/a"),
        ("mysql://db/mlflow?user=me&password=secret", "mysql://db/mlflow?user=me&"),
        ("http://host:8265/a@b and abfs://box@account/x", "http://host:8265/a@b and abfs://box@account/x"),
    ],
)
def test_passwords_are_taken_out_of_uris(text, shown):
    assert without_passwords(text) == str(InputError(text)) == shown


@pytest.mark.slow
def test_no_password_reaches_the_terminal_or_the_run_folder(random, s3, cli):
    put_levels(random, count=30)
    files = sorted(Path("photos").glob("*/*"))
    table = pa.table(
        {"image": [each.read_bytes() for each in files], "label": [each.parent.name for each in files]}
    )
    pq.write_table(table, "pets.parquet")
    Folder(s3).write("pets.parquet", Path("pets.parquet").read_bytes())
    tracking = {"mlflow": os.environ["AWS_ENDPOINT_URL"].replace("://", "://me:SECRET@")}
    final = {"corruptions": None, "attacks": []}
    spec = space("s3://key:SECRET@bucket/pets.parquet", tracking=tracking, final=final)
    Path("space.yaml").write_text(json.dumps(spec))
    out = "s3://key:SECRET@bucket/run"

    commands = [("plan", "space.yaml", "--out", out), ("run", "space.yaml", "--out", out, "--in-process")]
    commands += [("plan", out, "--json"), ("report", out), ("status", out), ("run", out, "--in-process")]
    for done in (cli(*command) for command in commands):
        assert done.returncode == 0 and "SECRET" not in done.stdout + done.stderr, done
    folder = Folder(out)
    assert not [name for name in folder.sizes("") if b"SECRET" in folder.read(name)]
    assert "SECRET" not in repr(raysearch.load(out))
