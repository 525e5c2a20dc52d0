"""What a launch sends, and how it words its commands. Whole launches are in test_lab.py."""

import json
import os
import re
import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from ruamel.yaml import YAML

from raysearch import InputError
from raysearch.cluster import submit
from raysearch.cluster.launch.host import Host, launcher_host
from raysearch.cluster.launch.inputs import SpecFiles
from raysearch.cluster.launch.record import Launch, last_launch
from raysearch.cluster.launch.sites.base import Request
from raysearch.cluster.launch.sites.hosts import gpu_ids_by_host
from raysearch.report.commands import run_with
from raysearch.spec import load_spec
from raysearch.store.folder import Folder
from tests.support import ROOT, TINY

TEXT = "a b; $(echo x) `echo y` 'c' \"d\" * \\ é"


@pytest.fixture
def project(tmp_path):
    """Photographs, a table that lists all but one, and a file that is nobody's business."""
    rows = ["path,label"]
    (tmp_path / "photos").mkdir()
    for number in range(41):
        pixels = np.random.default_rng(number).integers(0, 255, (8, 8, 3), np.uint8)
        Image.fromarray(pixels).save(tmp_path / "photos" / f"{number}.png")
        rows.append(f"../photos/{number}.png,{'ab'[number % 2]}")
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables" / "labels.csv").write_text("\n".join(rows[:-1]))
    (tmp_path / "tables" / "diary.txt").write_text("private")
    return tmp_path


def bundle_of(source, out=None):
    (bundle,) = SpecFiles(load_spec(TINY | {"data": {"source": str(source)}})).bundles(out)
    return bundle


def test_a_table_takes_along_only_the_images_that_it_lists(project):
    bundle = bundle_of(project / "tables" / "labels.csv")
    assert bundle.root == str(project)
    assert set(bundle.files) == {"tables/labels.csv", *(f"photos/{number}.png" for number in range(40))}


def test_a_table_of_absolute_paths_is_known_not_to_travel(project):
    table = project / "tables" / "labels.csv"
    assert bundle_of(table).can_move
    table.write_text(table.read_text().replace("..", str(project)))
    assert not bundle_of(table).can_move


def test_a_folder_is_known_by_its_content_wherever_and_whenever_it_was_written(project):
    for number in range(41):
        (folder := project / "photos" / "ab"[number % 2]).mkdir(exist_ok=True)
        shutil.move(project / "photos" / f"{number}.png", folder)
    first = bundle_of(project / "photos").digest(print)
    shutil.copytree(project / "photos", copy := project / "elsewhere" / "photos", copy_function=shutil.copy)
    (copy / ".DS_Store").write_text("x")
    Folder(copy / "run").write("report.html", b"x")
    assert bundle_of(copy, out=copy / "run").digest(print) == first
    before, content = (copy / "a/0.png").stat(), (copy / "a/0.png").read_bytes()
    (copy / "a/0.png").write_bytes(content[::-1])
    os.utime(copy / "a/0.png", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert bundle_of(copy, out=copy / "run").digest(print) != first


def test_every_models_files_move_with_the_spec(tmp_path):
    for name in ("old.safetensors", "old.safetensors.json", "net/config.json", "net/optimizer.pt"):
        Folder(tmp_path).write(name, b"{}")
    models = [{"transformers": str(tmp_path / "net")}, {"transformers": "someone/net"}]
    reference = {"timm": "resnet18", "weights": str(tmp_path / "old.safetensors")}
    files = SpecFiles(
        load_spec(TINY | {"families": {"nets": {"model": models}}, "references": {"old": reference}})
    )
    sent = {name for bundle in files.bundles(None) for name in bundle.files}
    assert sent == {"old.safetensors", "old.safetensors.json", "net/config.json"}
    moved = files.moved({path: f"/there/{os.path.basename(path)}" for path in files.paths.values()})
    assert [model["transformers"] for model in moved["families"]["nets"]["model"]] == [
        "/there/net",
        "someone/net",
    ]
    assert moved["references"]["old"]["weights"] == "/there/old.safetensors"


@pytest.mark.parametrize("name", ["-oProxyCommand=x", "a b", "a;b", "a:22", "", "$(x)", "a\n"])
def test_a_host_is_only_ever_a_name(name):
    with pytest.raises(InputError, match="is not a host"):
        Host(name)


@pytest.mark.parametrize("host", [Host("a"), launcher_host({"auth": {}}, "a")])
def test_arguments_reach_the_other_machine_as_text(host, tmp_path):
    (tmp_path / ".bashrc").touch()
    line = host._wrapped(["printf", "%s", TEXT])[-1]  # What sshd gives to the user's shell.
    variables = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    done = subprocess.run(["sh", "-c", line], env=variables, capture_output=True, start_new_session=True)
    assert done.stdout.decode().endswith(TEXT)


def test_a_hosts_own_choice_of_gpus_comes_before_that_for_all():
    assert gpu_ids_by_host(["ada@b=3", "1,0,1", "c=none"], ["a", "ada@b", "c"]) == {
        "a": "0,1",
        "ada@b": "3",
        "c": "",
    }
    assert gpu_ids_by_host(["b=0"], ["a", "b"]) == {"b": "0"}


def test_a_moved_run_keeps_its_launch_and_a_copy_or_a_strangers_has_none(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (launch := Launch(out=str(tmp_path / "a"), way="hosts")).save(Folder(tmp_path / "a"))
    shutil.copytree(tmp_path / "a", tmp_path / "copy")
    assert last_launch(Folder(tmp_path / "copy")) is None
    (tmp_path / "a").rename(tmp_path / "moved")
    assert last_launch(Folder(tmp_path / "moved")).launch_id == launch.launch_id
    monkeypatch.setenv("HOME", str(tmp_path / "other"))
    assert last_launch(Folder(tmp_path / "moved")) is None


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--hosts", "a", "--slurm"], "Give either"),
        (["--hosts", "a,a"], "each machine once"),
        (["--hosts", "a,"], "is not a host"),
        (["--slurm", "--gpu-ids", "0"], "needs --hosts"),
        (["--hosts", "a", "--gpu-ids", "b=0"], "not among --hosts"),
        (["--hosts", "a", "--gpu-ids", "0-3"], "0,1 or none"),
        (["--hosts", "a", "--nodes", "2"], "need --slurm"),
        (["--slurm", "other.yaml"], "not an option of sbatch"),
        (["--slurm", "--max-hours", "nan"], "above 0"),
        (["--address", "http://127.0.0.1:9", "--dry-run"], "not for --address"),
    ],
)
def test_flags_that_do_not_fit_exit_2(cli, tmp_path, arguments, cause):
    done = cli("submit", ROOT / "search_spaces" / "demo.yaml", "--out", tmp_path / "run", *arguments)
    assert done.returncode == 2 and cause in done.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("command", ["fetch", "stop"])
def test_a_folder_that_was_never_submitted_is_named(cli, tmp_path, command):
    done = cli(command, tmp_path)
    assert done.returncode == 2 and "holds no search" in done.stderr


def test_the_kuberay_example_tells_the_operator_of_the_token():
    (example,) = re.findall(r"```yaml\n(apiVersion.*?)```", (ROOT / "docs" / "clusters.md").read_text(), re.S)
    assert YAML(typ="safe").load(example)["spec"]["rayClusterSpec"]["authOptions"] == {"mode": "token"}


def test_a_job_takes_the_users_modules_and_references_along(tmp_path):
    for name, text in {"net.py": "import parts", "parts.py": "", "other.py": "", "old.pt2": "x"}.items():
        (tmp_path / name).write_text(text)
    values = TINY | {"model": "net:make", "references": {"old": "old.pt2"}}
    (tmp_path / "space.yaml").write_text(json.dumps(values))
    (job := tmp_path / "job").mkdir()
    submit.pack_job(load_spec(tmp_path / "space.yaml"), job)
    assert {path.name for path in job.iterdir()} == {"spec.yaml", "net.py", "parts.py", "0-old.pt2"}
    packed = load_spec(job / "spec.yaml")
    assert (packed.code, packed.references["old"].file) == (str(job), str(job / "0-old.pt2"))


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        (Request(["a", "b"], max_hours=2.5), "--hosts a,b --max-hours 2.5 --set seeds=2"),
        (
            Request(slurm=True, nodes=2, sbatch_options=["-p", "x y"]),
            "--slurm --nodes 2 --set seeds=2 -- -p 'x y'",
        ),
    ],
)
def test_the_reports_commands_launch_as_the_run_did(request_, expected):
    run = SimpleNamespace(location="runs/a", manifest=SimpleNamespace(launch=["submit", *request_.flags]))
    assert run_with(run, "seeds", 2) == f"raysearch submit runs/a {expected}"
