"""A run that was damaged or killed gives the undisturbed run's answer, or names what is missing."""

import errno
import json
import os
import random
import shutil

import pytest

import raysearch
from raysearch.errors import StorageError
from raysearch.pipeline import publish
from raysearch.store.folder import Folder
from raysearch.store.lease import hold_lease
from raysearch.store.seals import checksum
from tests.support import FORMAT_1, TINY, assert_same_tables, stamps

SPACE = TINY | {
    "train": TINY["train"] | {"augment_from": "50%"},
    "final": {"corruptions": {"names": "fog", "severities": [1, 5], "images": 20}, "attacks": []},
}


def run(out):
    return raysearch.run(SPACE, out=out, in_process=True)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    run(out := tmp_path_factory.mktemp("undisturbed"))
    return out


@pytest.fixture
def out(undisturbed, tmp_path):
    return shutil.copytree(undisturbed, tmp_path / "run")


def status(cli, out):
    return json.loads(cli("status", out, "--json").stdout)


def flip(path, position, bit=0):
    content = bytearray(path.read_bytes())
    content[position % len(content)] ^= 1 << bit
    path.write_bytes(content)


@pytest.mark.slow
def test_scores_outlive_their_weights(undisturbed, out, cli):
    for weights in out.glob("trials/*/weights.safetensors"):
        weights.unlink()
    shutil.rmtree(out / "results")
    done = cli("report", out)
    assert (done.returncode, "weights.safetensors" in done.stdout) == (1, True)
    assert_same_tables(raysearch.load(out), raysearch.load(undisturbed))
    assert "weights.safetensors" in raysearch.load(out).unfinished[0]
    assert run(out).unfinished == []
    assert len(list(out.glob("trials/*/weights.safetensors"))) == 3


@pytest.mark.slow
@pytest.mark.parametrize("lost", ["a final score", "every score"])
def test_weights_with_a_flipped_bit_are_trained_again_when_a_score_needs_them(undisturbed, out, lost):
    picked = raysearch.load(out).summary.query("family == 'noise'")["trial_id"].item()
    weights = out / "trials" / picked / "weights.safetensors"
    intact = weights.read_bytes()
    flip(weights, -1)
    for score in (out / "scores" / checksum(intact)[:16]).iterdir():
        if lost == "every score" or "fog" in score.read_text():
            score.unlink()
    results = run(out)
    assert (weights.read_bytes() == intact, results.unfinished) == (True, [])
    assert_same_tables(results, raysearch.load(undisturbed))


def test_a_cut_record_is_named_by_every_command_and_changes_no_pick(undisturbed, out, cli, tmp_path):
    picked = raysearch.load(out).summary.query("family == 'noise'")["trial_id"].item()
    os.truncate(out / "trials" / picked / "record.json", 50)
    tables = stamps(out, "results/*.parquet")
    export = ("export", out, "--family", "baseline", "--to", tmp_path / "model.txt")
    for command in (("report", out), ("status", out), ("select", out), ("plan", out), export):
        done = cli(*command)
        assert f"trials/{picked}/record.json" in done.stdout + done.stderr, command
    assert picked in (out / "report.md").read_text()
    assert stamps(out, "results/*.parquet") == tables
    assert raysearch.load(out).select().equals(raysearch.load(undisturbed).select())


def test_tables_written_while_a_record_was_away_do_not_pass_as_complete(undisturbed, out, cli):
    record = next(out.glob("trials/*/record.json"))
    content = record.read_bytes()
    record.unlink()
    shutil.rmtree(out / "results")
    cli("report", out)
    record.write_bytes(content)
    assert_same_tables(raysearch.load(out), raysearch.load(undisturbed))
    assert status(cli, out)["state"] == "stopped"


@pytest.mark.slow
def test_report_beside_a_running_search_leaves_its_files_alone(out, cli):
    before = stamps(out)
    with hold_lease(Folder(out)):
        assert "report-so-far.html" in cli("report", out).stdout
    assert stamps(out).items() - before.items() == stamps(out, "report-so-far.html").items() != set()
    assert cli("report", out).returncode == 0
    assert not (out / "report-so-far.html").exists()


@pytest.mark.slow
def test_a_run_is_not_finished_until_its_report_is_written(out, cli, monkeypatch):
    writing = Folder._open

    def full_disk(folder, name):
        if name == "report.html":
            raise StorageError(os.strerror(errno.ENOSPC))
        return writing(folder, name)

    with monkeypatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(Folder, "_open", full_disk)
        run(out)
    assert status(cli, out)["state"] == "stopped"
    cli("report", out)
    assert status(cli, out)["state"] == "finished"
    (out / "report.html").write_text("an older report")
    assert "out of date: report.html" in status(cli, out)["unfinished"][0]


@pytest.mark.parametrize(
    "name", ["results/summary.tex", "lease.json", "manifest.json", "scores/data/a.json", "x"]
)
def test_a_folder_that_holds_anything_else_is_refused(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text('{"mine": true}')
    before = stamps(tmp_path)
    with pytest.raises(raysearch.InputError, match=f"not empty: it holds {name.split('/')[0]}"):
        run(tmp_path)
    assert stamps(tmp_path) == before


@pytest.mark.slow
@pytest.mark.parametrize("saved", ["today", "format 1"])
def test_no_flipped_bit_loads_as_another_table(undisturbed, tmp_path, saved):
    out = shutil.copytree(undisturbed if saved == "today" else FORMAT_1 / "run", tmp_path / "run")
    file, expected = out / "results" / "trials.parquet", raysearch.load(out).trials
    intact = file.read_bytes()
    # Parquet keeps short text as it is, so a flip there gives a table that reads well.
    for position in (intact.index(b"completed"), *random.Random(0).sample(range(len(intact)), 15)):
        file.write_bytes(intact)
        flip(file, position)
        assert raysearch.load(out).trials.equals(expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("manifest.json", '"train": "', '"trian": "'),
        ("manifest.json", '"validation": 100', '"other": 100'),
        ("spec.yaml", "references: {}", "references: {old: old.pt2}"),
        ("spec.yaml", "model: {name: ", "model: {function: a:b} # "),
    ],
)
@pytest.mark.parametrize("saved", ["today", "format 1"])
def test_a_file_that_parses_but_is_wrong_is_named_and_run_mends_it(
    undisturbed, tmp_path, cli, saved, name, old, new
):
    out = shutil.copytree(undisturbed if saved == "today" else FORMAT_1 / "run", tmp_path / "run")
    text = (out / name).read_text()
    assert old in text
    (out / name).write_text(text.replace(old, new))
    for command in ("status", "select", "report"):
        done = cli(command, out)
        assert (done.returncode, name in done.stderr) == (2, True)
    if saved == "today":
        assert_same_tables(run(out), raysearch.load(undisturbed))


def test_an_edited_spec_gives_its_own_tables_and_is_named_until_a_run_adopts_it(out):
    spec = out / "spec.yaml"
    spec.write_text(spec.read_text().replace("baseline - 20%", "12%"))
    results = raysearch.load(out)
    assert set(results.selection["min_clean_accuracy"]) == {0.12}
    assert results.unfinished == ["Missing, damaged or changed: spec.yaml."]
    assert raysearch.run(out, in_process=True).unfinished == []


def untimed(selected):
    return [pick | {"latency_ms": None} for pick in json.loads(selected.stdout)]


def check_every_reader(out, undisturbed, cli, monkeypatch):
    expected = raysearch.load(undisturbed)
    try:
        results = raysearch.load(out)
    except raysearch.InputError as error:
        assert "manifest.json" in str(error) or "spec.yaml" in str(error)
        assert [cli(command, out).returncode for command in ("status", "select", "report")] == [2] * 3
        return
    if not results.unfinished:
        assert_same_tables(results, expected)
    found = status(cli, out)
    assert set(results.unfinished) <= set(found["unfinished"])
    if found["state"] == "finished":
        assert (out / "report.md").read_text().split("\n\n")[:4] == (
            undisturbed / "report.md"
        ).read_text().split("\n\n")[:4]
    selected = cli("select", out, "--json")
    assert all(sentence in selected.stderr for sentence in results.unfinished)
    assert results.unfinished or untimed(selected) == untimed(cli("select", undisturbed, "--json"))

    monkeypatch.setattr(
        "raysearch.report.to_html", lambda report: ""
    )  # Most of its time, and no part of this.
    reported = cli("report", out)
    assert all(sentence in reported.stdout for sentence in results.unfinished)
    assert raysearch.load(out).unfinished == results.unfinished
    if not results.unfinished:
        assert_same_tables(raysearch.load(out), expected)
        assert status(cli, out)["state"] == "finished"


SEEDS = [pytest.param(seed, marks=[pytest.mark.exhaustive] * (seed >= 6)) for seed in range(30)]


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_random_damage(undisturbed, out, cli, monkeypatch, seed):
    draw = random.Random(seed)
    for pattern in draw.sample(["*.*", "results/*", "trials/*/*", "scores/*/*", "starts/*/*"], 2):
        file = draw.choice(sorted(out.glob(pattern)))
        match draw.choice(["delete", "cut", "flip"]):
            case "delete":
                file.unlink()
            case "cut":
                os.truncate(file, draw.randrange(file.stat().st_size))
            case "flip":
                flip(file, draw.randrange(10**9), draw.randrange(8))
    check_every_reader(out, undisturbed, cli, monkeypatch)
    assert_same_tables(run(out), raysearch.load(undisturbed))


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS[2:])
def test_a_kill_before_a_random_write(undisturbed, tmp_path, cli, monkeypatch, seed):
    writing, left = Folder._open, iter(range(random.Random(seed).randrange(len(stamps(undisturbed)))))

    def dying(folder, name):
        if name != "lease.json" and next(left, None) is None:
            raise KeyboardInterrupt
        return writing(folder, name)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Folder, "_open", dying)
        run(tmp_path)
    check_every_reader(tmp_path, undisturbed, cli, monkeypatch)
    assert_same_tables(run(tmp_path), raysearch.load(undisturbed))


def test_one_publish_draws_one_bootstrap_of_the_trials(out, monkeypatch):
    monkeypatch.setattr("raysearch.report.inputs.bootstrap_configurations", pytest.fail)
    assert publish.publish_again(Folder(out)).verdict
