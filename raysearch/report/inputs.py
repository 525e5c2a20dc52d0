"""A run as the parts of the report see it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pandas as pd

from raysearch.report.charts import Style, family_styles
from raysearch.report.compared_model import ComparedModel, reference_model, trained_model
from raysearch.report.faults import Fault, classifier_fault, detector_fault
from raysearch.report.ranking_metric import RankingMetric, ranking_metric
from raysearch.selection.outcomes import read_seeds
from raysearch.selection.rule import KEY, resolve
from raysearch.selection.uncertainty import bootstrap_configurations
from raysearch.spec import BASELINE, ORIGINAL, Spec
from raysearch.spec.axes import Axis
from raysearch.spec.corruptions import BENCHMARK, SEVERITIES
from raysearch.store.manifest import Manifest

CLOSE_CALL = 0.8
"""A pick that wins fewer resamples than this is a close call."""


@dataclass(frozen=True)
class ReportData(ABC):
    """A run's spec and tables, with what several sections work out from them."""

    spec: Spec
    manifest: Manifest
    tables: Mapping[str, pd.DataFrame]
    unfinished: Sequence[str] = ()
    bootstrapped: pd.DataFrame | None = None
    """The result of `bootstrap_configurations` on these tables, if the caller has it already."""
    location: str = "RUN"
    """The run folder, as suggested commands name it."""
    _faults: dict[tuple[str, ...], Fault | None] = field(default_factory=dict, init=False, repr=False)
    """Those that have been worked out, since most parts of the report ask."""

    # What differs between a search and an audit.

    @property
    @abstractmethod
    def anchor(self) -> str:
        """The family or reference that differences are measured from."""

    @property
    @abstractmethod
    def anchor_name(self) -> str:
        """The anchor inside a sentence."""

    @property
    @abstractmethod
    def selected_on(self) -> tuple[str, ...]:
        """The corruptions that the rule ranked by."""

    @property
    @abstractmethod
    def selection_note(self) -> str:
        """A sentence on how the models were chosen, for a table that stands alone. Or nothing."""

    @abstractmethod
    def deciding_metric(self, *, has_shifted_figures: bool) -> str:
        """The value of `selection.metric` whose test figure the verdict gives first."""

    @abstractmethod
    def is_outside_reference(self, model: ComparedModel) -> bool:
        """Whether the model was given, and stands among others that this run trained."""

    # The scores.

    @property
    def noun(self) -> str:
        """What the `accuracy` columns hold: `accuracy`, or `mAP`."""
        return self.spec.task_spec.score

    @cached_property
    def metric(self) -> RankingMetric:
        return ranking_metric(self.spec, self.tables["trials"], self.selected_on)

    @cached_property
    def minimum(self) -> float:
        """Z, or NaN while it lacks its baseline. An offset from a poor baseline cannot take it below 0."""
        return max(resolve(self.spec.selection.min_clean_accuracy, self.tables["trials"]), 0.0)

    @property
    def has_benchmark(self) -> bool:
        """Whether the final stage has all 75 cells of Common Corruptions."""
        settings = self.spec.final.corruptions
        return bool(settings and set(settings.names) >= set(BENCHMARK) and settings.severities == SEVERITIES)

    @property
    def averaged_corruptions(self) -> tuple[str, ...]:
        """Those behind a single figure under corruptions, in a table or a chart."""
        if self.has_benchmark:
            return BENCHMARK
        settings = self.spec.final.corruptions
        return settings.names if settings else ()

    @property
    def normalizer(self) -> str:
        """The family or reference whose errors CE divides by."""
        settings = self.spec.final.corruptions
        if settings and settings.normalize_by:
            return settings.normalize_by
        return BASELINE

    # The configurations, with the scores that select.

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
        if picks.empty:
            return []
        return list(picks.merge(self.configurations, on=KEY).itertuples())

    def reaches_z(self, family: str) -> bool:
        return all(pick.meets_minimum for pick in self.picks if pick.family == family)

    def axes(self, family: str) -> list[Axis]:
        """A family's axes that have a column in the tables."""
        return [axis for axis in self.spec.spaces[family].axes if axis.column in self.configurations]

    @cached_property
    def seeds(self) -> dict[str, int]:
        return read_seeds(self.tables["trials"])

    @cached_property
    def styles(self) -> dict[str, Style]:
        return family_styles(self.tables)

    # The models.

    @cached_property
    def models(self) -> list[ComparedModel]:
        """What the report compares: the picks and the baseline, then the references."""
        models = []
        if all(pick.family != BASELINE for pick in self.picks):
            models += [model for model in self.tested if model.family == BASELINE]
        for pick in self.picks:
            models.append(replace(self.trained(pick.family, pick.config_id), pick=pick))
        summary = self.tables["summary"]
        references = summary[summary["reference"].isin([True])].drop_duplicates("family")
        models += [reference_model(row) for row in references.itertuples()]
        return models

    @cached_property
    def tested(self) -> list[ComparedModel]:
        """Every configuration that has been through the final stage, picked or not."""
        summary = self.tables["summary"].dropna(subset=["test_accuracy", "config_id"])
        keys = summary[KEY].drop_duplicates().itertuples(index=False)
        models = [self.trained(family, config_id) for family, config_id in keys]
        return [model for model in models if model.evaluated]

    def trained(self, family: str, config_id: str) -> ComparedModel:
        return trained_model(self.spec, self.manifest, self.tables, family, config_id)

    @cached_property
    def winner(self) -> ComparedModel | None:
        """The overall pick."""
        return next((model for model in self.models if model.pick and model.pick.overall), None)

    @property
    def recommended(self) -> ComparedModel | None:
        """The overall pick, unless it is only the nearest miss of Z, or of no use."""
        if self.winner and self.is_acceptable(self.winner):
            return self.winner
        return None

    def model_of(self, family: str) -> ComparedModel | None:
        return next((model for model in self.models if model.family == family), None)

    def position(self, family: str) -> int | None:
        """Where in `models` a family or reference is."""
        return next((index for index, model in enumerate(self.models) if model.family == family), None)

    def at(self, model: ComparedModel) -> int:
        """Where in `models` a model is."""
        return self.models.index(model)

    def is_acceptable(self, model: ComparedModel) -> bool:
        """Whether it reaches Z and is of use. Z does not apply to a reference."""
        if self.fault_of(model):
            return False
        return model.reference or bool(model.pick and model.pick.meets_minimum)

    def fault_of(self, model: ComparedModel) -> Fault | None:
        """Why a tested model is of no use: in the trial that ships, or else in the mean over the seeds."""
        return self._fault_of_mean((model.shipped,)) or self._fault_of_mean(tuple(model.trial_ids))

    def _fault_of_mean(self, trial_ids: tuple[str, ...]) -> Fault | None:
        if trial_ids in self._faults:
            return self._faults[trial_ids]
        if self.spec.task_spec.counts_errors:
            fault = classifier_fault(trial_ids, self.tables, len(self.manifest.data.classes))
        else:
            fault = detector_fault(trial_ids, self.tables)
        self._faults[trial_ids] = fault
        return fault

    def has_seeds(self, model: ComparedModel) -> bool:
        """Whether luck with a seed is ruled out, for it and for the baseline.

        Each was tested with several seeds, none of which failed, or is a model that no seed changes.
        """
        baselines = [other for other in self.models if other.family == BASELINE]
        for compared in (model, *baselines):
            needed = 2 if compared.depends_on_seed else 1
            if len(compared.evaluated) < max(needed, len(compared.trial_ids)):
                return False
        return True


class SearchData(ReportData):
    """A run that trained models, and picked among them by the Z rule."""

    @property
    def anchor(self) -> str:
        return ORIGINAL if self.spec.has_original else BASELINE

    @property
    def anchor_name(self) -> str:
        return f"the {self.anchor}"

    @property
    def selected_on(self) -> tuple[str, ...]:
        selection = self.spec.selection
        if selection.metric == "corruptions" and selection.scored_corruptions:
            return selection.scored_corruptions.names
        return ()

    @property
    def selection_note(self) -> str:
        selection = self.spec.selection
        return f"Selected on the {selection.split} split, by {selection.accuracy} {self.noun}."

    def deciding_metric(self, *, has_shifted_figures: bool) -> str:
        return self.spec.selection.metric

    def is_outside_reference(self, model: ComparedModel) -> bool:
        return model.reference


class AuditData(ReportData):
    """A run that only scored the models that it was given, against the first of them."""

    @property
    def anchor(self) -> str:
        return next(iter(self.spec.references))

    @property
    def anchor_name(self) -> str:
        return self.anchor

    @property
    def selected_on(self) -> tuple[str, ...]:
        return ()

    @property
    def selection_note(self) -> str:
        return ""

    def deciding_metric(self, *, has_shifted_figures: bool) -> str:
        """The user's own damaged images say most."""
        return "shifted" if has_shifted_figures else "corruptions"

    def is_outside_reference(self, model: ComparedModel) -> bool:
        return False
