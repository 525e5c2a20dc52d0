"""The models of the final stage, and the work on them that has no record yet."""

from dataclasses import dataclass
from typing import Any

from raysearch.spec import BASELINE
from raysearch.spec.evaluations import DATA, MODELS_PER_JOB, Evaluation, Job, Subject
from raysearch.tables.ledger import Ledger


@dataclass(frozen=True)
class Finalist:
    subject: Subject
    columns: dict[str, Any]
    """What identifies it in every final-stage table."""
    label: str
    leads: bool
    """Whether it is a pick's lowest seed or a reference: these are analysed."""


def finalists(ledger: Ledger) -> list[Finalist]:
    """Every seed of each pick and of the baseline, the trials that `evaluate` added, and the references."""
    table = ledger.picks()
    picked = dict(zip(table["family"], table["config_id"], strict=True))
    requested, order = set(ledger.manifest.requested), list(ledger.spec.spaces)
    found, led = [], set()
    for (family, trial), row in sorted(
        ledger.rows(), key=lambda item: (order.index(item[0].family), item[1]["seed"])
    ):
        selected = picked.get(family) == trial.config_id
        subject = ledger.subject(trial)
        if subject and (selected or family == BASELINE or trial.trial_id in requested):
            columns = {key: row[key] for key in ("trial_id", "family", "config_id", "seed")}
            columns |= {"selected": selected, "reference": False}
            found.append(Finalist(subject, columns, row["label"], leads=selected and family not in led))
            led |= {family} if selected else set()
    for name, model in ledger.spec.references.items():
        key = ledger.manifest.references[name]
        columns = {"trial_id": key[:16], "family": name, "selected": False, "reference": True}
        label = str(model).rpartition("/")[2]
        found.append(Finalist(Subject(key, reference=name), columns, label, leads=True))
    return found


def missing_jobs(ledger: Ledger) -> list[Job]:
    """Quick and widely useful work first, so that an interrupted run has the most to show."""
    models, wanted = finalists(ledger), ledger.wanted
    everyone = list(dict.fromkeys(model.subject for model in models))
    leaders = list(dict.fromkeys(model.subject for model in models if model.leads))
    jobs: list[Job] = []

    def add(evaluation: Evaluation, subjects: list[Subject], together: int = 1) -> None:
        lacking = [subject for subject in subjects if ledger.score(subject, evaluation) is None]
        jobs.extend(
            Job(evaluation, tuple(lacking[i : i + together])) for i in range(0, len(lacking), together)
        )

    add(wanted.gaussian("test"), everyone)
    add(wanted.samples, [subject for subject in leaders if subject.configuration], MODELS_PER_JOB)
    if wanted.balanced:
        add(wanted.balanced, everyone, MODELS_PER_JOB)
    for cell in wanted.cells:
        add(cell, everyone, MODELS_PER_JOB)
    for attack in wanted.attacks:
        for shard in attack.shards:
            add(shard, everyone)
    for analysis in wanted.analyses:
        add(analysis, [DATA] if analysis.settings["name"] == "spectrum" else leaders)
    return jobs
