"""Following a run: its epochs as they end, and other tools' views of them."""

import json
import logging
import os
import re
import shutil
import subprocess

import pandas as pd
import pytest

import raysearch
from raysearch.errors import InputError
from raysearch.pipeline.search.coordinator import Coordinator
from raysearch.store.lease import live_lease
from tests.support import COMMAND, PATIENCE, TINY, isolated

pytestmark = pytest.mark.slow


FIGURES = ("loss", "lr", "validation_accuracy")


def test_epochs_are_seen_while_a_trial_trains(cli, tmp_path, monkeypatch):
    seen, updated = [], Coordinator.updated

    def look(self, task, update):
        goes_on = updated(self, task, update)
        if update.epoch == 2 and not seen:
            seen.append(raysearch.load(tmp_path).epochs)
            monkeypatch.setattr("raysearch.cli.views.live_lease", lambda _: lease(self))
            seen.extend(
                [cli("status", tmp_path).stdout, json.loads(cli("status", tmp_path, "--json").stdout)]
            )
        return goes_on

    def lease(coordinator):
        """As the driver will next write it, a few seconds from now."""
        return live_lease(coordinator.state.folder).model_copy(update={"running": coordinator._running})

    monkeypatch.setattr("raysearch.pipeline.execution.worker.UPDATE_SECONDS", 0)
    monkeypatch.setattr(Coordinator, "updated", look)
    results = raysearch.run(TINY, tmp_path, in_process=True)
    live, text, status = seen
    pd.testing.assert_frame_equal(live, results.epochs[:2])
    loss, accuracy = live["loss"][1], live["validation_accuracy"][1]
    assert (status["running"][0]["loss"], status["running"][0]["validation_accuracy"]) == (loss, accuracy)
    assert f"{loss:.3f}" in text and f"{accuracy:.1%}" in text
    last = results.epochs.query("epoch == 3").merge(results.trials)
    assert list(last["validation_accuracy"]) == list(last["clean_accuracy"])
    assert not list(tmp_path.glob("progress/*"))


def test_tensorboard_and_mlflow_show_what_the_tables_hold_and_stay_on_this_machine(tmp_path):
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    store, out, trace = f"sqlite:///{tmp_path}/mlflow.db", tmp_path / "run", tmp_path / "trace"
    space = TINY | {
        "tracking": {"tensorboard": True, "mlflow": store},
        "train": TINY["train"] | {"augment_from": 0.5},
    }
    (tmp_path / "space.yaml").write_text(json.dumps(space))
    # MLflow would switch its telemetry off by itself under pytest or CI, and hide a fault.
    users = {
        name: os.environ[name] for name in ("PATH", "PYTHONPATH", "RAYSEARCH_CACHE") if name in os.environ
    }
    strace = ["strace", "-f", "--seccomp-bpf", "-o", trace, "-e", "trace=connect,sendto,sendmsg,sendmmsg"]
    command = [*isolated(), *strace, *COMMAND, "run", tmp_path / "space.yaml", "--out", out, "--in-process"]
    done = subprocess.run(
        command, env=users | {"HOME": str(tmp_path)}, capture_output=True, text=True, timeout=PATIENCE
    )
    assert (done.returncode, "Warning" in done.stdout) == (0, False), done.stdout + done.stderr
    assert not re.search("AF_INET", trace.read_text())

    from mlflow import MlflowClient
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    client, results = MlflowClient(store), raysearch.load(out)
    runs = client.search_runs([client.get_experiment_by_name("tiny").experiment_id])
    runs = {run.data.tags["trial_id"]: run for run in runs}
    assert set(runs) == {*results.trials["trial_id"], *results.starts["start_id"]}
    for trial in results.trials.itertuples():
        (folder,) = out.glob(f"tensorboard/*{trial.trial_id}")
        events, run = EventAccumulator(str(folder)).Reload(), runs[trial.trial_id]
        epochs = results.epochs[results.epochs["trial_id"] == trial.trial_id].set_index("epoch")
        expected = {name: epochs[name].to_dict() for name in FIGURES} | {
            "gaussian_accuracy": {3: trial.gaussian_accuracy}
        }
        for name, values in expected.items():
            history = client.get_metric_history(run.info.run_id, name)
            assert [(metric.step, metric.value) for metric in history] == list(values.items())
            assert {event.step: event.value for event in events.Scalars(name)} == pytest.approx(values)
        assert (run.info.status, run.data.params["augment"]) == ("FINISHED", str(trial.augment))


def test_a_tracker_that_fails_warns_and_loses_no_trial(tmp_path, caplog):
    with caplog.at_level(logging.WARNING, "raysearch"):
        tracking = {"tensorboard": True, "mlflow": "http://127.0.0.1:9"}
        results = raysearch.run(TINY | {"tracking": tracking}, tmp_path, in_process=True)
    assert caplog.text.count("MLflow failed") == 1
    assert (list(results.trials["status"]), len(list(tmp_path.glob("tensorboard/*")))) == (
        ["completed"] * 3,
        3,
    )


def test_tune_callbacks_get_each_epoch_and_one_that_fails_loses_no_trial(connected, tmp_path, caplog):
    from ray import tune

    class Failing(tune.Callback):
        def on_trial_result(self, iteration, trials, trial, result, **info):
            raise ConnectionError("no server")

    callbacks = [Failing(), tune.logger.CSVLoggerCallback(), tune.logger.TBXLoggerCallback()]
    results = raysearch.run(TINY, tmp_path, callbacks=callbacks)
    assert (caplog.text.count(" failed, and"), "Failing failed" in caplog.text, results.unfinished) == (
        1,
        True,
        [],
    )
    for trial in results.trials.itertuples():
        logged = pd.read_csv(tmp_path / "tune" / "search" / trial.trial_id / "progress.csv")
        epochs = results.epochs[results.epochs["trial_id"] == trial.trial_id]
        assert logged[["training_iteration", *FIGURES]].to_numpy() == pytest.approx(
            epochs[["epoch", *FIGURES]].to_numpy()
        )
        assert logged["gaussian_accuracy"].iloc[-1] == pytest.approx(trial.gaussian_accuracy)
    with pytest.raises(InputError, match="in_process"):
        raysearch.run(TINY, tmp_path, callbacks=callbacks, in_process=True)


def test_a_file_that_a_worker_cannot_read_is_refused_before_training(connected, tmp_path, monkeypatch):
    (tmp_path / "level.txt").write_text("0.5")
    (tmp_path / "dimming.py").write_text(
        "def dim(images, generator): return images * float(open('level.txt').read())"
    )
    monkeypatch.chdir(tmp_path)  # The cluster's workers have another.
    with pytest.raises(InputError, match=r"On node .*level.txt.* `weights`"):
        raysearch.run(TINY | {"families": {"dim": {"augment": ["dimming:dim"]}}}, tmp_path / "run")
    assert not (tmp_path / "run" / "trials").exists()
