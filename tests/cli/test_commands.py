import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from typer.main import get_command

import raysearch
from raysearch.cli.commands import app
from tests.support import FORMAT_1, stamps

RUN, SPACE = FORMAT_1 / "run", FORMAT_1 / "space.yaml"
NOISE, BASS = "families.patch_gaussian.augment.0.patch_gaussian", "families.bass.augment.0.bass"
MANY = json.dumps(list(range(1, 400)))


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["train.epohcs=3"], "did you mean `epochs`"),
        ([f"{NOISE}.width=0"], "width = 0"),
        ([f"{BASS}.tau=0.5"], "tau = 0.5"),
        ([f"{BASS}.gamma=1.5"], "gamma = 1.5"),
        (["selection.min_clean_accuracy=120%"], "up to 100%"),
        ([f"{NOISE}.width=[]"], "grid empty"),
        (["data.source=no/such/folder"], "no/such/folder"),
        (["data.source=cifar10"], "holds a search of other images"),
        ([f"{NOISE}.width={MANY}", f"{NOISE}.sigma={MANY}"], "over the limit of 100,000"),
        (["final.attacks=[{eps: 8}]"], "did you mean 8/255"),
        (["model=nowhere:net"], "nowhere"),
        (["final.corruptions.source=official"], "official"),
        (["epochs"], "key.path=value"),
    ],
)
def test_bad_input_exits_2_names_the_cause_and_leaves_the_run_alone(cli, tmp_path, overrides, cause):
    out = shutil.copytree(RUN, tmp_path / "run")
    before = stamps(out)
    done = cli("run", SPACE, "--out", out, *(f"--set={override}" for override in overrides))
    assert done.returncode == 2
    assert cause in done.stderr
    assert len(done.stderr.splitlines()) <= 2
    assert stamps(out) == before


def test_a_download_that_fails_exits_2_and_names_its_address(cli, tmp_path):
    done = cli("run", SPACE, "--out", tmp_path, "--set=data.source=cifar10")
    assert (done.returncode, stamps(tmp_path)) == (2, {})
    assert "download of http://127.0.0.1:9" in done.stderr and len(done.stderr.splitlines()) <= 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "."], "not a run folder"),
        (["run", "missing.yaml"], "missing.yaml"),
        (["run", SPACE, "--address", "127.0.0.1:9"], "No Ray answers at 127.0.0.1:9"),
        (["run", SPACE, "--address", "auto", "--in-process"], "takes no --address"),
        (["submit", SPACE], "either --cluster"),
        (["submit", SPACE, "--address", "http://127.0.0.1:9"], "Cannot submit"),
        (["submit", SPACE, "--cluster", "absent.yaml"], "no such cluster file"),
        (["status", "."], "not a run folder"),
        (["select", RUN, "--metric", "best"], "relative"),
        (["evaluate", RUN, "--trial", "ffffffff"], "names none"),
        (["analyze", RUN, "--only", "heatmap"], "heat_map"),
        (["export", RUN, "--family", "bass", "--to", "model.h5"], ".pt2"),
        (["init", "cifar"], "cifar10_quick"),
    ],
)
def test_bad_arguments_exit_2(cli, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    done = cli(*arguments)
    assert done.returncode == 2
    assert cause in done.stderr


def test_a_folder_of_other_files_is_not_overwritten(cli, tmp_path):
    (tmp_path / "report.md").write_text("mine")
    assert "not empty: it holds report.md" in cli("run", SPACE, "--out", tmp_path).stderr
    assert list(stamps(tmp_path)) == ["report.md"]


def test_a_disk_without_room_is_refused_before_training(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("raysearch.store.folder.Folder.free_bytes", lambda self: 1000)
    done = cli("run", SPACE, "--out", tmp_path)
    assert done.returncode == 2
    assert "Make room" in done.stderr


@pytest.mark.parametrize("arguments", [["--help"], ["status", RUN], ["select", RUN]])
def test_quick_commands_load_neither_torch_nor_ray(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "raysearch", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"torch", "ray"}


@pytest.mark.slow
def test_an_ascii_locale_is_no_obstacle():
    command = [sys.executable, "-m", "raysearch", "status", RUN]
    assert b"W 6, ? 0.5" in subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})


def test_select_applies_another_z_and_changes_nothing(cli):
    before = stamps(RUN)
    picks = json.loads(cli("select", RUN, "--min-clean-accuracy", "100%", "--json").stdout)
    expected = raysearch.select(raysearch.load(RUN).trials, min_clean_accuracy=1.0)
    assert [pick["config_id"] for pick in picks] == list(expected["config_id"])
    assert re.search("bass .*not .*Z = 100.0%", cli("select", RUN, "--min-clean-accuracy", "100").stdout)
    assert stamps(RUN) == before


@pytest.mark.slow
def test_an_estimate_counts_only_what_is_left(cli, tmp_path):
    def estimate(out):
        return json.loads(cli("plan", SPACE, "--out", out, "--estimate", "--json").stdout)["estimate"]

    fresh, finished = estimate(tmp_path), estimate(RUN)
    assert fresh["search_seconds"] > 0
    assert fresh["final_seconds"] > fresh["analysis_seconds"] > 0
    assert (finished["search_seconds"], finished["final_seconds"], finished["disk_bytes"]) == (0, 0, 0)
    assert not stamps(tmp_path)


def test_the_version_is_printed(cli):
    assert cli("--version").stdout == f"raysearch {raysearch.__version__}\n"


@pytest.mark.parametrize("name", get_command(app).commands)
def test_each_commands_help_has_an_example_that_parses(cli, name):
    program, own, *arguments = shlex.split(cli(name, "--help").stdout.partition("Example:")[2])
    assert (program, own) == ("raysearch", name)
    get_command(app).commands[name].make_context(name, arguments)
