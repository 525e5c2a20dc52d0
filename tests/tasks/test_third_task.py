"""A third task in one file: reading a digit as a number, which is right if it lies within a tolerance."""

from dataclasses import replace

import torch
from torch import nn

import raysearch
from raysearch import data
from raysearch.augment import Augmenter
from raysearch.spec.tasks import TASKS, TaskSpec
from raysearch.tasks.runtime import TaskRuntime
from tests.support import TINY

TOLERANCE = 1.5

REGRESSION = TaskSpec(
    runtime=f"{__name__}:Regression",
    check=lambda spec: None,
    score="hit rate",
    corruption_score="corruption hit rate",
    counts_errors=False,
    built_in_data=("digits",),
)


class AbsoluteError(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, views, labels):
        return (self.model(views[0]).squeeze(1) - labels).abs().mean()


class WithinTolerance:
    def __init__(self):
        self.hits = []

    def add(self, model, images, labels):
        self.hits.append((model(images).squeeze(1) - labels).abs() <= TOLERANCE)

    def outcome(self):
        return torch.cat(self.hits).cpu().numpy()

    def top_class_share(self):
        return None


class Regression(TaskRuntime):
    def check_source(self, settings):
        data.check(settings)

    def prepare(self, settings, **options):
        return replace(data.prepare(settings, **options), task="regression")

    def augmenter(self, configuration, data):
        return Augmenter(configuration.augment, mean=data.mean, flip=False, crop=False, large=False)

    def build(self, configuration, data, **options):
        return nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 1))

    def objective(self, model, train, data, jsd_weight, generator):
        return AbsoluteError(model)

    def accumulator(self):
        return WithinTolerance()


def test_a_new_task_reaches_the_tables_the_rule_and_the_report(tmp_path, monkeypatch):
    monkeypatch.setitem(TASKS, "regression", f"{__name__}:REGRESSION")
    final = {"corruptions": {"names": "contrast", "severities": 1}}
    spec = TINY | {"task": "regression", "final": final, "train": TINY["train"] | {"epochs": 10, "lr": 0.02}}
    results = raysearch.run(spec, tmp_path, in_process=True)
    assert not results.unfinished

    images, labels = data.prepare(results.runs[tmp_path.name].spec.data).validation.on("cpu")
    trials = results.trials.set_index("trial_id")
    for trial_id, score in trials["clean_accuracy"].items():
        errors = (results.model(trial_id)(images / 255).squeeze(1) - labels).abs()
        assert score == (errors <= TOLERANCE).double().mean().item() > 0.2
    assert len(results.corruptions) == 2 and results.attacks.empty

    (pick,) = results.selection.query("overall").itertuples()
    assert pick.gaussian_accuracy == trials["gaussian_accuracy"].max()
    assert results.configurations.eval("clean_accuracy_low < clean_accuracy_high").all()
    report = (tmp_path / "report.md").read_text()
    assert "the best Gaussian hit rate" in report and f"{pick.gaussian_accuracy:.1%}" in report
