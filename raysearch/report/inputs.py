"""A run as the parts of the report see it, and the commands that they can suggest for it."""

import math
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from raysearch.evaluation.answer_tables import TABLES
from raysearch.evaluation.kinds.pictures import DamageEvaluation, MistakesEvaluation
from raysearch.report import wording
from raysearch.report.charts import Style, family_styles
from raysearch.report.configurations import configuration_of
from raysearch.report.faults import Fault, classifier_fault, detector_fault
from raysearch.selection.outcomes import read_seeds
from raysearch.selection.rule import KEY, TOLERANCE, resolve
from raysearch.selection.uncertainty import bootstrap_configurations
from raysearch.spec import BASELINE, ORIGINAL, Configuration, Spec
from raysearch.spec.configuration import show
from raysearch.spec.corruptions import BENCHMARK, SEVERITIES
from raysearch.spec.metrics import METRICS
from raysearch.spec.space import Axis
from raysearch.spec.values import read_number
from raysearch.store.manifest import Manifest
from raysearch.units import percent

CLOSE_CALL = 0.8
"""A pick that wins fewer resamples than this is a close call."""


@dataclass(frozen=True)
class ComparedModel:
    """A pick, the baseline or a reference, with all its seeds."""

    family: str
    label: str
    trial_ids: list[str]
    """The one that ships comes first. A model that no seed changes has only that one."""
    evaluated: list[str]
    """Those of its trials that have been through the final stage."""
    pick: Any = None
    """Its row of `ReportData.picks`, if it has one."""
    reference: bool = False
    configuration: Configuration | None = None
    """None for a model that was trained elsewhere."""
    depends_on_seed: bool = False

    @property
    def shipped(self) -> str:
        """The trial that stands for it: the lowest seed of those that selected. No test figure chooses it."""
        return self.trial_ids[0]

    def rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """Its rows of any table that has a `trial_id`."""
        own = table[table["trial_id"].isin(self.trial_ids)]
        return own[own["family"] == self.family] if "family" in own else own


@dataclass(frozen=True)
class ReportData:
    """A run's spec and tables, with what several sections work out from them."""

    spec: Spec
    manifest: Manifest
    tables: Mapping[str, pd.DataFrame]
    unfinished: Sequence[str]
    bootstrapped: pd.DataFrame | None = None
    """The result of `bootstrap_configurations` on these tables, if the caller has it already."""
    location: str = "RUN"
    """The run folder, as suggested commands name it."""

    def table(self, name: str) -> pd.DataFrame:
        """One of those that the tables of an earlier format lack."""
        schemas = TABLES | DamageEvaluation.tables | MistakesEvaluation.tables
        return self.tables.get(name, pd.DataFrame(columns=list(schemas[name].columns)))

    @property
    def ranked_by(self) -> str:
        return METRICS[self.spec.selection.metric].column

    @property
    def metric(self) -> str:
        """What the rule maximises, in words."""
        return self.spec.task_spec.named(METRICS[self.spec.selection.metric].title)

    @property
    def noun(self) -> str:
        """What the `accuracy` columns hold: `accuracy`, or `mAP`."""
        return self.spec.task_spec.score

    @property
    def metric_meaning(self) -> str:
        """A sentence that defines that metric."""
        selection = self.spec.selection
        scored = selection.scored_corruptions
        meanings = {
            "relative": f"{self.noun} under Gaussian noise minus clean {self.noun}",
            "absolute": f"the mean {self.noun} under Gaussian noise",
            "pgd": f"accuracy under an attack that moves each pixel by up to {show(selection.pgd.eps)}",
            "corruptions": scored and f"the mean over {wording.corruptions(scored.names, scored.severities)}",
            "shifted": f"measured on one half of {wording.listing(self.spec.data.shifted or ['each set'])}",
        }
        meaning = meanings.get(selection.metric) or f"the column {self.ranked_by}"
        return f"{wording.capital(self.metric)} is {meaning}."

    @property
    def selected_on(self) -> tuple[str, ...]:
        """The corruptions that the rule ranked by."""
        scored = self.spec.selection.scored_corruptions
        return (
            scored.names
            if scored and self.spec.selection.metric == "corruptions" and not self.spec.is_audit
            else ()
        )

    def selection_mark(self, names: Iterable[str]) -> str:
        """What must be said of a figure over these corruptions, if any of them took part in selection."""
        seen = [name for name in dict.fromkeys(names) if name in self.selected_on]
        which = f"{len(seen)} corruptions" if len(seen) > 2 else " and ".join(seen)
        return f"includes {which}, used in selection" if seen else ""

    def trained_on(self, model: ComparedModel, names: Iterable[str]) -> list[str]:
        """Those of these tested corruptions that the model's training used."""
        cells = model.rows(self.tables["corruptions"]).reindex(columns=["corruption", "trained_on"])
        seen = set(cells.loc[cells["trained_on"].isin([True]), "corruption"])
        return [name for name in dict.fromkeys(names) if name in seen]

    def model_mark(self, model: ComparedModel, names: Iterable[str]) -> str:
        """All that must be said of one model's figure over these corruptions."""
        names = list(names)
        seen = self.trained_on(model, names)
        which = f"{len(seen)} of them" if len(seen) > 2 else " and ".join(seen)
        return "; ".join(filter(None, [self.selection_mark(names), f"trained on {which}" if seen else ""]))

    def corruption_mark(self, name: str, model: ComparedModel) -> str:
        """The same, beside one corruption's name."""
        applies = {
            "used in selection": name in self.selected_on,
            "trained on": self.trained_on(model, [name]),
        }
        return ", ".join(mark for mark, found in applies.items() if found)

    @property
    def has_benchmark(self) -> bool:
        """Whether the final stage has all 75 cells of Common Corruptions."""
        settings = self.spec.final.corruptions
        return bool(settings and set(settings.names) >= set(BENCHMARK) and settings.severities == SEVERITIES)

    @property
    def averaged_corruptions(self) -> tuple[str, ...]:
        """Those behind a single figure under corruptions, in a table or a chart."""
        settings = self.spec.final.corruptions
        return BENCHMARK if self.has_benchmark else settings.names if settings else ()

    @property
    def is_difference(self) -> bool:
        """Whether that metric is one accuracy minus another, and so is written in points."""
        return METRICS[self.spec.selection.metric].minus is not None

    @cached_property
    def metric_warning(self) -> str:
        """A sentence to add wherever that metric appears, if one is needed."""
        if sentence := wording.trained_on_warning(self.spec, self.selected_on):
            return f" {sentence}"
        trials = self.tables["trials"].reindex(columns=["family", "train_balance_threat_model"])
        families = trials.loc[trials["train_balance_threat_model"] == "after_balancing", "family"].unique()
        if self.spec.selection.metric != "pgd" or not len(families):
            return ""
        return f" PGD accuracy in {wording.listing(families)} includes models attacked after balancing."

    def score(self, value: float) -> str:
        """A value of that metric."""
        return (wording.points if self.is_difference else percent)(value)

    @cached_property
    def minimum(self) -> float:
        """Z, or NaN while it lacks its baseline. An offset from a poor baseline cannot take it below 0."""
        return max(resolve(self.spec.selection.min_clean_accuracy, self.tables["trials"]), 0.0)

    @cached_property
    def styles(self) -> dict[str, Style]:
        return family_styles(self.tables)

    @cached_property
    def configurations(self) -> pd.DataFrame:
        if self.bootstrapped is not None:
            return self.bootstrapped
        tables = self.tables
        return bootstrap_configurations(
            tables["trials"], tables["outcomes"], tables["labels"], self.spec.selection
        )

    @cached_property
    def families(self) -> dict[str, pd.DataFrame]:
        """`configurations` by family, in the order of the spec."""
        groups = dict(iter(self.configurations.groupby("family")))
        return {family: groups[family] for family in self.tables["trials"]["family"].unique()}

    @cached_property
    def picks(self) -> list[Any]:
        """Each family's pick, as a row of `configurations` with `meets_minimum` and `overall`."""
        picks = self.tables["selection"][[*KEY, "meets_minimum", "overall"]]
        return list(picks.merge(self.configurations, on=KEY).itertuples()) if len(picks) else []

    @cached_property
    def models(self) -> list[ComparedModel]:
        """What the report compares: the picks and the baseline, then the references."""
        summary = self.tables["summary"]
        models = [self._trained(pick.family, pick.config_id, pick) for pick in self.picks]
        if all(pick.family != BASELINE for pick in self.picks):
            models[:0] = [model for model in self.tested if model.family == BASELINE]
        for row in summary[summary["reference"].isin([True])].drop_duplicates("family").itertuples():
            evaluated = [row.trial_id] if pd.notna(row.test_accuracy) else []
            models.append(
                ComparedModel(row.family, wording.label(row), [row.trial_id], evaluated, reference=True)
            )
        return models

    def _trained(self, family: str, config_id: str, pick: Any = None) -> ComparedModel:
        trials, summary = self.tables["trials"], self.tables["summary"]
        rows = trials[(trials["family"] == family) & (trials["config_id"] == config_id)]
        rows = rows.sort_values([column for column in ("repeat", "seed") if column in rows])
        configuration = configuration_of(dict(rows.iloc[0]), self.spec, min(self.manifest.data.shape[1:]))
        trial_ids = list(rows["trial_id"])
        depends_on_seed = self.manifest.depends_on_seed(configuration)
        if depends_on_seed and configuration.is_plain_probe:  # Earlier formats did not record it.
            depends_on_seed = not self._are_identical(trial_ids)
        if not depends_on_seed:
            trial_ids = trial_ids[:1]
        tested = set(
            summary.loc[(summary["family"] == family) & summary["test_accuracy"].notna(), "trial_id"]
        )
        evaluated = [trial_id for trial_id in trial_ids if trial_id in tested]
        label = wording.label(next(rows.itertuples()))
        return ComparedModel(family, label, trial_ids, evaluated, pick, False, configuration, depends_on_seed)

    def _are_identical(self, trial_ids: list[str]) -> bool:
        """Whether these are several trials, which were all right on the very same images."""
        outcomes = self.tables["outcomes"]
        outcomes = outcomes[outcomes["trial_id"].isin(trial_ids)]
        if len(trial_ids) == 1 or outcomes["trial_id"].nunique() < len(trial_ids):
            return False
        return bool(outcomes.groupby(["split", "measure", "cell"])["bits"].nunique().max() == 1)

    @cached_property
    def winner(self) -> ComparedModel | None:
        return next((model for model in self.models if model.pick and model.pick.overall), None)

    @property
    def recommended(self) -> ComparedModel | None:
        """The overall pick, unless it is only the nearest miss of Z, or of no use."""
        return self.winner if self.winner and self.is_acceptable(self.winner) else None

    def is_acceptable(self, model: ComparedModel) -> bool:
        return (model.reference or bool(model.pick and model.pick.meets_minimum)) and not self.fault(model)

    def fault(self, model: ComparedModel) -> str:
        """Why a tested model is of no use whatever it is compared with, or nothing."""
        fault = self.fault_of(model)
        return fault.words if fault else ""

    def fault_of(self, model: ComparedModel) -> Fault | None:
        """That of the trial that ships, or else of the mean over the seeds."""
        for trial_ids in ([model.shipped], model.trial_ids):
            if self.spec.task_spec.counts_errors:
                fault = classifier_fault(trial_ids, self.tables, len(self.manifest.data.classes))
            else:
                fault = detector_fault(trial_ids, self.tables)
            if fault:
                return fault
        return None

    @cached_property
    def tested(self) -> list[ComparedModel]:
        """Every configuration that has been through the final stage, picked or not."""
        summary = self.tables["summary"].dropna(subset=["test_accuracy", "config_id"])
        keys = summary[KEY].drop_duplicates().itertuples(index=False)
        models = (self._trained(family, config_id) for family, config_id in keys)
        return [model for model in models if model.evaluated]

    @cached_property
    def seeds(self) -> dict[str, int]:
        return read_seeds(self.tables["trials"])

    def has_seeds(self, model: ComparedModel) -> bool:
        """Whether luck with a seed is ruled out, for it and for the baseline.

        Each was tested with several seeds, none of which failed, or is a model that no seed changes.
        """
        for compared in (model, *(other for other in self.models if other.family == BASELINE)):
            needed = 2 if compared.depends_on_seed else 1
            if len(compared.evaluated) < max(needed, len(compared.trial_ids)):
                return False
        return True

    def latency(self, model: ComparedModel) -> float:
        """In milliseconds. NaN in a run that did not time its models."""
        return float(model.rows(self.tables["summary"]).reindex(columns=["latency_ms"])["latency_ms"].mean())

    def reaches_z(self, family: str) -> bool:
        return all(pick.meets_minimum for pick in self.picks if pick.family == family)

    def is_shared(self, setting: str) -> bool:
        """Whether changing this setting of `train` changes it for every family."""
        if not all(example.adaptation.has_epochs for example in self.spec.examples):
            return False
        return all(setting not in (family.get("train") or {}) for family in self.spec.families.values())

    def axes(self, family: str) -> list[Axis]:
        """A family's axes that have a column in the tables."""
        return [axis for axis in self.spec.spaces[family].axes if axis.column in self.configurations]

    @property
    def normalizer(self) -> str:
        """The family or reference whose errors CE divides by."""
        settings = self.spec.final.corruptions
        return (settings and settings.normalize_by) or BASELINE

    @property
    def anchor(self) -> str:
        """The family or reference that differences are measured from."""
        if self.spec.is_audit:
            return next(iter(self.spec.references))
        return ORIGINAL if self.spec.has_original else BASELINE

    @property
    def anchor_name(self) -> str:
        return self.anchor if self.spec.is_audit else f"the {self.anchor}"

    def position(self, family: str) -> int | None:
        """Where in `models` a family or reference is."""
        return next((index for index, model in enumerate(self.models) if model.family == family), None)

    def model_of(self, family: str) -> ComparedModel | None:
        return next((model for model in self.models if model.family == family), None)

    def at(self, model: ComparedModel) -> int:
        return self.models.index(model)


def command(run: ReportData, name: str, *arguments: str) -> str:
    """A `raysearch` command on this run, quoted for a POSIX shell. `run` goes where the last one did."""
    name, *flags = run.manifest.launch if name == "run" else [name]
    location = f"./{run.location}" if run.location.startswith("-") else run.location
    end = flags.index("--") if "--" in flags else len(flags)  # What follows it is for sbatch.
    return shlex.join(["raysearch", name, location, *flags[:end], *arguments, *flags[end:]])


def run_with(run: ReportData, key: str, value: Any) -> str:
    """Go on with this run, with one setting changed."""
    return command(run, "run", "--set", f"{key}={_yaml(value)}")


def _yaml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_yaml, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{name}: {_yaml(item)}' for name, item in value.items())}}}"
    # A rounded value would be another configuration, and train again.
    return repr(value) if isinstance(value, float) and read_number(show(value)) != value else show(value)


def z_up_to(accuracy: float, digits: int = 1) -> str:
    """The highest Z with so many decimals that this accuracy reaches."""
    return f"{math.floor((accuracy + TOLERANCE) * 100 * 10**digits) / 10**digits:g}%"
