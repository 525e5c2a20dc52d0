"""The trials that a spec asks for, and what the records hold of each."""

import itertools
from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd

from raysearch.evaluation.kinds.pictures import SamplesEvaluation
from raysearch.evaluation.models import EvaluatedModel, ListedModel
from raysearch.results.scores import RunScores
from raysearch.results.starts import SharedStarts
from raysearch.selection.confirm import is_open, worth_confirming, worth_repeating
from raysearch.selection.rule import ranking, select_so_far
from raysearch.spec import BASELINE, ORIGINAL, Configuration, Spec
from raysearch.spec.metrics import trial_scores
from raysearch.spec.search import Confirm
from raysearch.spec.space import Space
from raysearch.spec.trial import Trial, config_id
from raysearch.store.folder import Folder
from raysearch.store.manifest import Manifest
from raysearch.store.records import WEIGHTS, Proposal, trial_file
from raysearch.store.run import open_run


class FamilyTrial(NamedTuple):
    """A trial in its family. Two families can share a trial."""

    family: str
    trial: Trial


class RunState(RunScores):
    """A spec's trials beside the run's records. The search, the tables and `status` all read this."""

    def __init__(self, spec: Spec, manifest: Manifest, folder: Folder) -> None:
        super().__init__(spec, manifest, folder)
        self.points: dict[str, dict[str, tuple[Any, ...]]] = {family: {} for family in spec.spaces}
        """Each family's configurations so far, as their values on its axes, by `config_id`."""
        self.spaces = {family: space for family, space in spec.spaces.items() if space.base is None}
        """Each family's space. One that is `based_on` another is missing until that one has its pick."""
        self.too_slow: dict[tuple[str, str], Configuration] = {}
        """What `selection.max_latency` rules out, by family and `config_id`."""
        self._set_aside: dict[str, dict[str, tuple[Any, ...]]] = {family: {} for family in spec.spaces}
        """As `points`, of what cannot be picked: it is too slow, or was built on a former pick."""
        self.in_flight: Container[str] = ()
        """The ids of the trials that are handed out. An earlier failure of theirs does not count."""
        self._bases: dict[str, str | None] = {}
        """For each `based_on` family whose base has ended: the `config_id` of its pick, or nothing."""
        self._configurations: dict[str, Configuration] = {}

        self.retraining: set[str] = set()
        """The cleaned trials whose weights are needed again."""
        self.starts = SharedStarts(self)
        for example in map(self._in_pixels, spec.examples):  # So that the baseline need not wait for Optuna.
            self.starts.add(example, self.identify(example))
        self.find_configurations()
        self._read_trials()
        self.records.forget_damage_outside({entry.trial.trial_id for entry in self.entries()})
        for start in filter(None, (self.starts.of(entry.trial) for entry in self.entries())):
            self.records.start(start.start_id)  # So that any damage is known from the beginning.

    @classmethod
    def open(cls, folder: Folder) -> "RunState":
        return cls(*open_run(folder), folder)

    def _read_trials(self) -> None:
        seeds = (*self.spec.seeds, *self.spec.most_further_seeds)
        trials = (
            Trial(own, identity, seed) for identity, own in self._configurations.items() for seed in seeds
        )
        self.records.read_trials(trial.trial_id for trial in trials)

    def find_configurations(self) -> None:
        """A grid is known in advance. A guided family holds whatever was recorded inside its space."""
        known = self.records.proposals() if any(map(self.spec.is_guided, self.points)) else []
        known.sort(key=lambda proposal: proposal.config_id)
        for family, space in self.spec.spaces.items():
            if space.base:
                self._follow_base(family, known)
            if family in self.spaces:
                for point in self._known_points(family, self.spaces[family], known):
                    self.enter(family, point)

    def _known_points(self, family: str, space: Space, known: list[Proposal]) -> Iterator[tuple[Any, ...]]:
        if not self.spec.is_guided(family):
            yield from space.points()
            return
        for proposal in known:
            for point in space.candidates(proposal.settings):
                if self.identify(space.at(point)) == proposal.config_id:
                    yield point
        yield from (point for point in space.example_points() if self.is_too_slow(space.at(point)))

    def follow_bases(self) -> bool:
        """Bring the `based_on` families up to date with their bases. Returns whether any has changed."""
        followers = [family for family, space in self.spec.spaces.items() if space.base]
        if all(self._bases.get(family) == self._pick_of_base(family) for family in followers):
            return False
        self.find_configurations()
        self._read_trials()
        return True

    def _follow_base(self, family: str, known: list[Proposal]) -> None:
        base, picked = self._base_of(family), self._pick_of_base(family)
        if picked == self._bases.get(family):
            return
        self._bases[family], self.points[family] = picked, {}
        self.spaces.pop(family, None)
        self.too_slow = {key: own for key, own in self.too_slow.items() if key[0] != family}
        if not picked:
            return
        for identity, point in (self.points[base] | self._set_aside[base]).items():
            space = self.spec.spaces[family].following(self.spaces[base], point)
            if identity == picked:
                self.spaces[family] = space
            elif self.was_tested(self.seeded(identity)[0]):  # A former pick.
                for own in self._known_points(family, space, known):
                    self._set_aside[family].setdefault(self._learn(space.at(own)), own)

    def _base_of(self, family: str) -> str:
        base = self.spec.spaces[family].base
        assert base
        return base.family

    def _pick_of_base(self, family: str) -> str | None:
        """The `config_id` that a `based_on` family builds on, as the rule picks at the spec's seeds.

        None until the base, the baseline and Z's family have ended, and empty if there is then none to pick.
        """
        base, selection = self._base_of(family), self.spec.selection
        needed = dict.fromkeys([BASELINE, selection.min_clean_accuracy.anchor, base])
        needed.pop(ORIGINAL, None)
        if any(map(self.unproposed, needed)):
            return None
        entries = [
            FamilyTrial(name, trial)
            for name in needed
            for identity in self.points[name]
            for trial in self.seeded(identity)
        ]
        if any(trial.trial_id in self.in_flight for _, trial in entries):
            return None
        if (trials := self._table_once_ended(entries)) is None:
            return None
        ranked = ranking(trials, selection, base)
        return next(itertools.islice(ranked, self.spec.spaces[family].rank - 1, None), "")

    def is_waiting(self, family: str) -> bool:
        """Whether it is `based_on` a family that has not ended."""
        return family not in self.spaces and self._bases.get(family) is None

    def is_too_slow(self, configuration: Configuration) -> bool:
        budget = self.spec.selection.max_latency
        profile = self.manifest.profile(configuration) if budget else None
        return bool(profile and profile.exceeds(budget))

    def identify(self, configuration: Configuration) -> str:
        data = self.manifest.data.fingerprints["train"]
        model = self.manifest.without_paths(configuration.model)
        return config_id(
            self._in_pixels(configuration), model, data, self.manifest.code, self.manifest.revisions
        )

    def _in_pixels(self, configuration: Configuration) -> Configuration:
        return configuration.in_pixels(min(self.manifest.data.shape[1:]))

    def enter(self, family: str, point: tuple[Any, ...]) -> str:
        configuration = self._configurations[identity := self._learn(self.spaces[family].at(point))]
        if self.is_too_slow(configuration):
            self.too_slow[family, identity] = configuration
            self._set_aside[family].setdefault(identity, point)
        else:
            self.starts.add(configuration, identity)
            self.points[family].setdefault(identity, point)
        return identity

    def _learn(self, configuration: Configuration) -> str:
        """Returns its id."""
        configuration = self._in_pixels(configuration)
        self._configurations[identity := self.identify(configuration)] = configuration
        return identity

    def propose(self, family: str, point: tuple[Any, ...]) -> list[Trial]:
        trials = self.seeded(self.enter(family, point))
        self.records.save_proposal(
            Proposal(config_id=trials[0].config_id, settings=trials[0].configuration.settings)
        )
        return trials

    def seeded(self, identity: str) -> list[Trial]:
        """A configuration's trials at the spec's seeds."""
        return self._trials_at(identity, self.spec.seeds)

    def _trials_at(self, identity: str, seeds: Sequence[int]) -> list[Trial]:
        """One is enough where no seed changes the model. What has a record stays."""
        configuration = self._configurations[identity]
        trials = [Trial(configuration, identity, seed) for seed in seeds]
        if not self.manifest.depends_on_seed(configuration):
            trials[1:] = filter(self.record, trials[1:])
        return [trial for trial in trials if trial.trial_id not in self.manifest.left_out]

    def first_round(self) -> list[FamilyTrial]:
        """Every configuration so far at the spec's seeds, the baseline first."""
        return [
            FamilyTrial(family, trial)
            for family, points in self.points.items()
            for identity in points
            for trial in self.seeded(identity)
        ]

    def unproposed(self, family: str) -> int:
        """How many more configurations guided search may choose, or the pick of its base will bring."""
        if self.is_waiting(family):
            return self.spec.budget(family)
        if not self.spec.is_guided(family) or family in self.manifest.exhausted or family not in self.spaces:
            return 0
        return max(self.spec.budget(family) - len(self.points[family]), 0)

    def confirmation(self) -> list[FamilyTrial]:
        """The leaders, or the overall pick, at each seed of `search.confirm`. Empty in the first round."""
        confirm = self.spec.search.confirm
        if not confirm or any(map(self.unproposed, self.points)):
            return []
        if (trials := self._table_once_ended(self.first_round())) is None:
            return []
        settings = self.spec.selection
        if isinstance(confirm, Confirm):
            chosen = worth_confirming(trials, settings, confirm.top, self.manifest.data.sizes[settings.split])
        else:
            chosen = worth_repeating(trials, settings, self.spec.has_original)
        confirmed = self._at_seeds(chosen, self.spec.further_seeds)
        repeats = self._table_once_ended(confirmed) if confirm == "pick" else None
        if repeats is not None and is_open(repeats, settings):
            return self._at_seeds(chosen, self.spec.most_further_seeds)
        return confirmed

    def _table_once_ended(self, entries: list[FamilyTrial]) -> pd.DataFrame | None:
        """Their rows of `trials`. None if there are no entries, or until each has its row."""
        if not entries or not all(self.record(entry.trial) for entry in entries):
            return None
        rows = [row for entry in entries if (row := self._row(entry))]
        return pd.DataFrame(rows) if len(rows) == len(entries) else None

    def _at_seeds(self, configurations: list[tuple[str, str]], further: list[int]) -> list[FamilyTrial]:
        return [
            FamilyTrial(family, trial)
            for family, identity in configurations
            for trial in self._trials_at(identity, (*self.spec.seeds, *further))
        ]

    def entries(self) -> list[FamilyTrial]:
        return self._with(self.confirmation())

    def _with(self, confirmed: list[FamilyTrial]) -> list[FamilyTrial]:
        first = self.first_round() + self._done_but_set_aside()
        further = {
            (family, trial.trial_id): trial for family, trial in (*confirmed, *self._past_repeats(first))
        }
        return first + [
            FamilyTrial(family, trial)
            for (family, _), trial in further.items()
            if trial.seed not in self.spec.seeds
        ]

    def _done_but_set_aside(self) -> list[FamilyTrial]:
        return [
            FamilyTrial(family, trial)
            for family, points in self._set_aside.items()
            for identity in points
            if identity not in self.points[family]
            for trial in self.seeded(identity)
            if self.is_done(trial)
        ]

    def _past_repeats(self, first_round: list[FamilyTrial]) -> Iterator[FamilyTrial]:
        """A former overall pick keeps the repeats that tested it."""
        for family, first in first_round if self.spec.search.confirm == "pick" else ():
            for trial in map(first.with_seed, self.spec.most_further_seeds):
                if self.has_weights(trial) and self.is_done(trial) and self.was_tested(trial):
                    yield FamilyTrial(family, trial)

    def is_repeat(self, trial: Trial) -> bool:
        """Whether it is a further seed that tests a pick, and takes no part in the choice."""
        return self.spec.search.confirm == "pick" and trial.seed not in self.spec.seeds

    def has_weights(self, trial: Trial) -> bool:
        """Scores outlive their weights, but nothing more can be measured or exported without them."""
        is_damaged = trial_file(trial.trial_id, WEIGHTS) in self.records.damaged
        return (
            bool(self.evaluated_model(trial))
            and not is_damaged
            and trial.trial_id not in self.records.cleaned
        )

    def is_done(self, trial: Trial) -> bool:
        """Whether a run has nothing more to do for this trial."""
        record = self.record(trial)
        if record is None or record.status == "failed":
            return False
        if record.status == "pruned":
            return self.spec.search.early_stopping is not None and trial.seed in self.spec.seeds
        is_spared = trial.trial_id in self.records.cleaned and trial.trial_id not in self.retraining
        has_enough = (is_spared or self.has_weights(trial)) and bool(self.selection_scores(trial))
        return record.status == "diverged" or has_enough

    def cleaned_finalists(self) -> set[str]:
        """The trials that the final stage wants and whose weights `raysearch clean` removed."""
        cleaned = self.records.cleaned
        return cleaned and cleaned & {model.evaluated.trial_id for model in self.finalists()}

    def _row(self, entry: FamilyTrial) -> dict[str, Any] | None:
        family, trial = entry
        record, scores = self.record(trial), self.selection_scores(trial)
        if record is None or (record.status == "completed" and scores is None):
            return None
        return {
            "trial_id": record.trial_id,
            "family": family,
            "config_id": trial.config_id,
            "label": self.spec.label(trial.configuration),
            "seed": trial.seed,
            "status": record.status,
            "split": self.spec.selection.split,
            **(scores or dict.fromkeys(trial_scores(), float("nan"))),
            "train_seconds": sum(epoch.seconds for epoch in record.epochs),
            "device": record.device,
            "node": record.node,
            "precision": record.precision,
            "error": record.error,
            "start_id": start.start_id if (start := self.starts.of(trial)) else None,
            "original_accuracy": self.original_accuracy(),
            "repeat": self.is_repeat(trial),
        }

    def rows(self) -> Iterator[tuple[FamilyTrial, dict[str, Any]]]:
        """Each trial that has ended, with its row of the `trials` table."""
        confirmed = self.confirmation()
        found = [(entry, self._row(entry)) for entry in self._with(confirmed)]
        lacking = {
            (family, trial.config_id)
            for (family, trial), row in found
            if row is None and not self.is_repeat(trial)
        }
        chooses_by_seeds = isinstance(self.spec.search.confirm, Confirm)
        finalists = {(family, trial.config_id) for family, trial in confirmed if chooses_by_seeds}
        for entry, row in found:
            key = (entry.family, entry.trial.config_id)
            if row is not None:
                is_candidate = entry.trial.config_id in self.points[entry.family] and key not in lacking
                yield entry, row | {"eligible": is_candidate and (key in finalists or not finalists)}

    def picks(self) -> pd.DataFrame:
        """The `selection` table without its settings and probabilities: quick enough to show live."""
        columns = ["trial_id", "family", "config_id", "label", "seed", "status", *trial_scores(), "eligible"]
        columns += ["original_accuracy", "repeat"]
        trials = pd.DataFrame([row for _, row in self.rows()], columns=columns)
        return select_so_far(trials, self.spec.selection)

    def finalists(self) -> list[ListedModel]:
        """Each seed of the picks, the overall pick's base and the baseline, then references.

        The trials that `evaluate` added are among them.
        """
        table = self.picks()
        picked = dict(zip(table["family"], table["config_id"], strict=True))
        requested, order = set(self.manifest.requested), list(self.spec.spaces)
        base = self._base_of_overall_pick(table)
        found, led = [], set()
        for (family, trial), row in sorted(
            self.rows(), key=lambda item: (order.index(item[0].family), item[1]["repeat"], item[1]["seed"])
        ):
            selected, evaluated = picked.get(family) == trial.config_id, self.evaluated_model(trial)
            is_control = family == BASELINE or (family, trial.config_id) == base
            if evaluated and (selected or is_control or trial.trial_id in requested):
                found.append(
                    _finalist(evaluated, row, selected=selected, leads=selected and family not in led)
                )
                led |= {family} if selected else set()
        for name, model in self.spec.finished_models.items():
            key = self.manifest.references[name]
            trial_id = ORIGINAL if name == ORIGINAL and self.original else key[:16]
            columns = {"trial_id": trial_id, "family": name, "selected": False, "reference": True}
            evaluated = EvaluatedModel(key, reference=name)
            found.append(ListedModel(evaluated, columns, model.label, is_finalist=True, leads=True))
        return found

    def _base_of_overall_pick(self, picks: pd.DataFrame) -> tuple[str, str] | None:
        """Its family and `config_id`. It shows how much of the gain is the network's."""
        if not self.manifest.contents.has_tested_base:
            return None
        for family in picks.loc[picks["overall"].astype(bool), "family"]:
            if identity := self._bases.get(family):
                return self._base_of(family), identity
        return None

    def former_finalists(self) -> list[ListedModel]:
        """The trials that have been through the final stage, and that it no longer asks for."""
        today = {model.evaluated for model in self.finalists()}
        tested = [(trial, row) for (_, trial), row in self.rows() if self.was_tested(trial)]
        if self.spec.selection.split == "test":
            # Every trial then has test figures, but only picks have samples.
            picked = {trial.config_id for trial, _ in tested if self._has_samples(trial)}
            tested = [(trial, row) for trial, row in tested if trial.config_id in picked]
        return [
            _finalist(evaluated, row, selected=False, leads=False)
            for trial, row in tested
            if (evaluated := self.evaluated_model(trial)) and evaluated not in today
        ]

    def _has_samples(self, trial: Trial) -> bool:
        (samples,) = (each for each in self.plan.for_final_stage if isinstance(each, SamplesEvaluation))
        evaluated = self.evaluated_model(trial)
        return bool(evaluated and self.score(evaluated, samples))


def _finalist(evaluated: EvaluatedModel, row: dict[str, Any], *, selected: bool, leads: bool) -> ListedModel:
    columns = {key: row[key] for key in ("trial_id", "family", "config_id", "seed")}
    columns |= {"selected": selected, "reference": False}
    return ListedModel(evaluated, columns, row["label"], is_finalist=True, leads=leads)
