"""The configurations that each family holds so far."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from raysearch.results.configurations import Configurations
from raysearch.results.scores import RunScores
from raysearch.results.starts import SharedStarts
from raysearch.spec import Configuration
from raysearch.spec.space import Space
from raysearch.spec.trial import Trial
from raysearch.store.records import Proposal

Point = tuple[Any, ...]
"""A configuration, as its value on each axis of its family's space."""
NO_PICK = ""
"""In place of a `config_id`: the base has ended, and has nothing to build on."""


class FamilyTrial(NamedTuple):
    """A trial in its family. Two families can share a trial."""

    family: str
    trial: Trial


class Family:
    """A grid is known in advance. A guided family grows, and one that is `based_on` another starts empty."""

    def __init__(
        self, name: str, run: RunScores, configurations: Configurations, starts: SharedStarts
    ) -> None:
        self._run = run
        self._configurations = configurations
        self._starts = starts
        declared = run.spec.spaces[name]

        self.name = name
        self.is_guided = run.spec.is_guided(name)
        self.base = declared.base.family if declared.base else None
        """The family that it is `based_on`."""
        self.base_pick: str | None = None
        """The `config_id` that it builds on, or `NO_PICK`. None until the base has ended."""
        self.space = None if self.base else declared
        """None while it has no pick to build on."""
        self.points: dict[str, Point] = {}
        """The configurations that can be picked, by `config_id`."""
        self.set_aside: dict[str, Point] = {}
        """Those that cannot: they are too slow, or were built on a former pick."""
        self.too_slow: dict[str, Configuration] = {}
        """Those that `selection.max_latency` rules out."""
        self.find_configurations()

    @property
    def is_waiting(self) -> bool:
        """Whether it is `based_on` a family that has not ended."""
        return self.base is not None and self.base_pick is None

    @property
    def unproposed(self) -> int:
        """How many more configurations guided search may choose, or the pick of its base will bring."""
        if self.is_waiting:
            return self._run.spec.budget(self.name)
        if not self.is_guided or self.space is None or self.name in self._run.manifest.exhausted:
            return 0
        return max(self._run.spec.budget(self.name) - len(self.points), 0)

    def rules_out(self, config_id: str) -> bool:
        return config_id in self.set_aside and config_id not in self.points

    def trials(self) -> list[FamilyTrial]:
        """Of the configurations that can be picked, at the spec's seeds."""
        entries = []
        for config_id in self.points:
            entries += [FamilyTrial(self.name, trial) for trial in self._configurations.trials(config_id)]
        return entries

    def find_configurations(self) -> None:
        """Take in the whole grid or, in a guided family, whatever was recorded inside its space."""
        if self.space is not None:
            for point in self._known_points(self.space):
                self._add(point)

    def propose(self, point: Point) -> list[FamilyTrial]:
        """Take in and record a choice of guided search."""
        config_id = self._add(point)
        settings = self._configurations[config_id].settings
        self._run.records.save_proposal(Proposal(config_id=config_id, settings=settings))
        return [FamilyTrial(self.name, trial) for trial in self._configurations.trials(config_id)]

    def build_on(self, base: "Family", pick: str | None) -> None:
        """Start afresh from this `config_id` of the base. What a former pick gave is set aside."""
        if pick == self.base_pick:
            return
        self.base_pick = pick
        self.space = None
        self.points = {}
        self.too_slow = {}
        if pick is None or pick == NO_PICK:
            return
        assert base.space
        declared = self._run.spec.spaces[self.name]
        for config_id, point in (base.points | base.set_aside).items():
            space = declared.following(base.space, point)
            if config_id == pick:
                self.space = space
            elif self._was_picked(config_id):
                self._set_all_aside(space)
        self.find_configurations()

    def _was_picked(self, config_id: str) -> bool:
        trials = self._configurations.trials(config_id)
        return bool(trials) and self._run.was_tested(trials[0])

    def _set_all_aside(self, space: Space) -> None:
        for point in self._known_points(space):
            config_id = self._configurations.add(space.at(point))
            self.set_aside.setdefault(config_id, point)

    def _known_points(self, space: Space) -> Iterator[Point]:
        if not self.is_guided:
            yield from space.points()
            return
        proposals = sorted(self._run.records.proposals(), key=lambda proposal: proposal.config_id)
        for proposal in proposals:
            for point in space.candidates(proposal.settings):
                if self._configurations.identify(space.at(point)) == proposal.config_id:
                    yield point
        for point in space.example_points():  # These are never proposed, and the report lists them.
            if self._run.is_too_slow(space.at(point)):
                yield point

    def _add(self, point: Point) -> str:
        """Returns its `config_id`."""
        assert self.space
        config_id = self._configurations.add(self.space.at(point))
        configuration = self._configurations[config_id]
        if self._run.is_too_slow(configuration):
            self.too_slow[config_id] = configuration
            self.set_aside.setdefault(config_id, point)
        else:
            self._starts.add(configuration, config_id)
            self.points.setdefault(config_id, point)
        return config_id
