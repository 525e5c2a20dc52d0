"""Every kind of command that a report suggests, run exactly as it is printed."""

import re
import shlex
import shutil

import pytest

import raysearch
from benchmarks.report import simulate
from raysearch.errors import InputError
from raysearch.report import write_up
from raysearch.report.advice import search_steps
from raysearch.report.advice.scoring import misled_by_relative
from raysearch.report.inputs import SearchData
from raysearch.results.tables import table_schemas
from raysearch.spec import load_spec
from tests.support import TINY

NAME = "lr=0.1 v1.2"
SPEC = TINY | {
    "data": {"source": "digits", "validation": 40, "train_limit": 32, "test_limit": 20},
    "train": TINY["train"] | {"epochs": 1},
    "selection": TINY["selection"] | {"metric": "relative"},
    "families": {NAME: {"augment": [{"patch_gaussian": {"width": ["25%", "75%"], "sigma": 0.5}}]}},
}


def arguments_of(folder):
    results = raysearch.load(folder)
    (run,) = results.runs.values()
    return run.spec, run.manifest, {name: getattr(results, name) for name in table_schemas()}


def printed(written):
    return re.findall(r"^ {6}(.+)$", written.files["report.md"], re.MULTILINE)


def advised(location, *overrides, **options):
    """The commands for a made-up run of the same spec, which can meet troubles that the real one does not."""
    spec, manifest, tables = simulate(load_spec(SPEC, overrides), 40, final=False, **options)
    tables["gaussian"]["top_class_share"], tables["labels"]["label"] = (
        1.0,
        tables["labels"]["label"].clip(upper=1),
    )
    manifest.launch = ["run", "--in-process"]
    items = search_steps(SearchData(spec, manifest, tables, (), location=location))
    return [item.command for item in items]


def of_doctored_scores(folder):
    """The verdict's command, where `relative` prefers a pick that is only less accurate."""
    spec, manifest, tables = arguments_of(folder)
    run, trials = SearchData(spec, manifest, tables, (), location=str(folder)), tables["trials"]
    own = trials["trial_id"].isin(run.tested[1].trial_ids)
    trials[["clean_accuracy", "gaussian_accuracy"]] = 0.9
    trials.loc[own, ["clean_accuracy", "gaussian_accuracy"]] = 0.999, 0.95
    tables["selection"] = raysearch.select(trials, 0.5, "relative")
    yield from (item.command for item in misled_by_relative(run))


@pytest.mark.slow
def test_every_suggested_command_works_as_printed(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "it's my $run"
    raysearch.run(SPEC, out=folder, in_process=True)
    saved, location = shutil.copytree(folder, tmp_path / "saved"), str(folder)
    commands = {
        *(
            each
            for each in printed(write_up(*arguments_of(folder), location=location))
            if ".onnx" not in each
        ),
        *of_doctored_scores(folder),
        *advised(location, "selection.min_clean_accuracy=baseline + 4%"),
        *advised(location, "selection.min_clean_accuracy=87%", "search.confirm=true"),
        *advised(location, "selection.min_clean_accuracy=87%"),
        *advised(location, status=lambda trial: "failed" if trial["family"] == NAME else "diverged"),
    }
    kinds = ["--metric", "train.lr", "train.epochs", "seeds=", "confirm="]
    kinds += ["selection.accuracy", "selection.min_clean_accuracy", f"families.{NAME}."]
    assert [kind for kind in kinds if not any(kind in command for command in commands)] == []
    assert shlex.join(["raysearch", "run", location, "--in-process"]) in commands

    for command in sorted(commands):
        shutil.rmtree(folder)
        shutil.copytree(saved, folder)
        program, *arguments = shlex.split(command)
        done = cli(*arguments)
        assert (program, done.returncode) == ("raysearch", 0), (command, done.stderr)
        if "--set" in arguments:
            assert load_spec(folder / "spec.yaml") == load_spec(saved / "spec.yaml", arguments[-1:])


@pytest.mark.parametrize("name", [NAME, "a=b", "=", "a..b", ".a.", " a ", "lr", "it's $v1.2"])
def test_set_addresses_a_family_of_any_name(name):
    families = {own: {"augment": [{"cutout": {"width": 4}}]} for own in ("lr", NAME, name)}
    spec = load_spec(TINY | {"families": families}, [f"families.{name}.augment.0.cutout.width=[2, 6]"])
    assert [own for own, space in spec.spaces.items() if space.axes] == [name]
    assert name not in load_spec(TINY | {"families": families}, [f"families.{name}=null"]).families


@pytest.mark.parametrize("assignment", ["train", "=1", "train..lr=1", "train.=1", f"families.{NAME}"])
def test_set_refuses_what_is_no_assignment(assignment):
    with pytest.raises(InputError, match="--set"):
        load_spec(SPEC, [assignment])
