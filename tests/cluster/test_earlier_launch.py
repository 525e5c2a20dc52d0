"""Commands that find an earlier launch: one of a former version, or one whose machines are not released."""

import shutil
from types import SimpleNamespace

import pytest

from raysearch.cli import launch as commands
from raysearch.cluster.launch import client, plan
from raysearch.cluster.launch.record import Launch, last_launch, modules_digest
from raysearch.cluster.launch.remote.job import Outcome
from raysearch.cluster.launch.sites import aws, cluster_file
from raysearch.cluster.launch.sites.base import JobState
from raysearch.cluster.launch.sites.cluster import Cluster
from raysearch.errors import FatalError
from raysearch.results.progress import Watcher
from raysearch.spec import dump_spec, load_spec
from raysearch.store.folder import Folder
from tests.support import ROOT, TINY

FIXTURE = ROOT / "tests" / "fixtures" / "format-3"
SUBMIT = ("submit", "space.yaml", "--hosts", "a", "--out", "run", "--detach")
FAILED = JobState(running=False, outcome=Outcome(1, "It failed."))


class Machines:
    """Stands in for a site whose head holds the fixture's run, and notes each new launch."""

    def __init__(self):
        self.job = JobState(running=True)
        self.release_error = None
        self.releases = 0
        self.launched = []
        self.head = SimpleNamespace(name="a", pull=self.pull)

    def pull(self, source, target, *options, on_percent):
        shutil.copytree(FIXTURE / "run", target, dirs_exist_ok=True)

    def state(self):
        assert not self.releases, "a head that is being released may not answer"
        return self.job

    def wake(self):
        return True

    def release(self):
        self.releases += 1
        if self.release_error:
            raise self.release_error

    def plan(self, spec, *others):
        self.launched.append(spec)
        return SimpleNamespace(start=lambda: None, client=SimpleNamespace(command_hints=""))


@pytest.fixture
def machines(tmp_path, monkeypatch):
    """Version 0.2.0 has submitted the fixture's search with --detach."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    shutil.copytree(FIXTURE, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("run", "exports"))
    saved = (FIXTURE / "run" / "spec.yaml").read_text().replace("/tmp/format-3", str(tmp_path))
    run = Folder("run")
    modules = modules_digest(load_spec("space.yaml"))
    Launch(out=run.location, way="hosts", stage="started", spec=saved, modules=modules).save(run)

    machines = Machines()
    monkeypatch.setitem(client.SITES, "hosts", lambda launch, watcher: machines)
    monkeypatch.setattr(plan, "LaunchPlan", machines.plan)
    monkeypatch.setattr(commands, "_finish", lambda folder, outcome: None)
    return machines


@pytest.mark.parametrize("source", ["space.yaml", "photos"])
def test_a_former_versions_running_job_is_known_by_the_same_command(cli, machines, source):
    command = ("submit", source, *SUBMIT[2:])
    assert cli(*command).returncode == 0
    assert cli(*command, "--set", "train.lr=0.5").returncode == 2
    assert cli(*command, "--set", "train.epochs=9").returncode == 2
    assert not machines.launched


def test_a_former_versions_finished_job_is_not_launched_again(cli, machines):
    machines.job = JobState(running=False, outcome=Outcome(0))
    assert cli(*SUBMIT).returncode == 0
    assert not machines.launched and last_launch(Folder("run")).stage == "home"


@pytest.mark.parametrize(("has_run", "edition"), [(True, 2), (False, 3)])
def test_a_failed_job_goes_on_with_the_defaults_of_the_run_that_it_left(cli, machines, has_run, edition):
    machines.job = FAILED
    machines.wake = lambda: has_run
    assert cli(*SUBMIT).returncode == 0
    assert [spec.defaults for spec in machines.launched] == [edition]


def test_a_familys_default_rate_is_the_same_written_out():
    def spec(**family):
        families = {"tuned": {"model": {"timm": "resnet18", "pretrained": True}, **family}}
        return load_spec(TINY | {"train": {}, "families": families}, defaults=2)

    written_out = spec(train={"lr": 0.001})
    launch = Launch(out="run", way="hosts", spec=dump_spec(written_out), modules=modules_digest(written_out))
    assert launch.is_of(spec()) and not launch.is_of(spec(train={"lr": 0.7}))
    assert not launch.is_of(spec(train=[{"epochs": 1}, {"epochs": 2}]))


@pytest.mark.parametrize(("error", "code"), [(KeyboardInterrupt(), 130), (FatalError("Expired."), 1)])
@pytest.mark.parametrize("command", [("stop", "run"), ("fetch", "run"), SUBMIT])
def test_a_release_that_did_not_end_is_tried_again(cli, machines, error, code, command):
    machines.job = FAILED
    machines.release_error = error
    assert cli("stop", "run").returncode == code
    launch = last_launch(Folder("run"))
    assert launch.awaits_release and launch.is_fetched

    machines.release_error = None
    assert cli(*command).returncode == 0
    assert machines.releases == 2 and last_launch(Folder("run")).stage == "home"


@pytest.mark.parametrize("stage", ["preparing", "started"])
def test_a_release_that_cannot_succeed_can_be_given_up(cli, machines, tmp_path, stage):
    last_launch(Folder("run")).model_copy(update={"stage": stage}).save(Folder("run"))
    machines.job = FAILED
    machines.release_error = FatalError("The account is closed.")
    assert cli(*SUBMIT).returncode == 1 and not machines.launched
    assert "launch.json" in cli("status", "run").stdout
    (tmp_path / "run" / "launch.json").unlink()
    assert cli(*SUBMIT).returncode == 0 and machines.launched


def cluster_on(provider, **settings):
    config = {"provider": {"type": provider}}
    return Cluster(Launch(out="run", way="cluster", stage="started", cluster=config, **settings), Watcher())


def fail_with(error):
    def fail(*arguments, **options):
        raise error

    return fail


def test_a_release_fails_only_while_machines_may_run(monkeypatch):
    monkeypatch.setattr(Cluster, "_ray", fail_with(FatalError("`ray down` failed.")))
    with pytest.raises(FatalError):
        cluster_on("gcp").release()
    monkeypatch.setattr(aws, "clean_up", fail_with(FatalError("Expired")))
    with pytest.raises(FatalError):
        cluster_on("aws").release()
    monkeypatch.setattr(aws, "clean_up", fail_with(aws.LeftOver("The security group is left")))
    cluster_on("aws").release()
    monkeypatch.setattr(Cluster, "_ray", lambda *_: None)  # The launcher has ended the machines.
    monkeypatch.setattr(aws, "clean_up", fail_with(FatalError("Expired")))
    cluster_on("aws").release()


def test_a_stopped_head_is_kept_only_until_its_results_are_fetched(monkeypatch):
    kept = []
    monkeypatch.setattr(Cluster, "_ray", lambda *arguments: None)
    monkeypatch.setattr(aws, "clean_up", lambda config, note, keep_stopped: kept.append(keep_stopped))
    cluster_on("aws").release()
    cluster_on("aws", is_fetched=True).release()
    assert kept == [True, False]


def test_each_wake_sets_the_stop_timer(monkeypatch):
    changes = []
    monkeypatch.setattr(Cluster, "_locate_head", lambda site: False)
    monkeypatch.setattr(Cluster, "_up", lambda site, changed: changes.append(changed))
    cluster_on("aws").wake()
    assert changes[0]["head_start_ray_commands"] == [cluster_file.STOP_TIMER]
