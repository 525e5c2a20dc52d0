"""The results of one run or several, as DataFrames."""

import html
import json
import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

import pandas as pd

from raysearch.errors import InputError
from raysearch.passwords import without_passwords
from raysearch.results.progress import Watcher
from raysearch.results.saved import SavedRun
from raysearch.results.tables import table_schemas
from raysearch.selection.rule import select
from raysearch.spec import ORIGINAL
from raysearch.spec.threshold import Threshold
from raysearch.store.folder import Folder
from raysearch.store.seals import checksum

if TYPE_CHECKING:
    from torch import nn

    from raysearch.api.int8 import Int8Export
    from raysearch.augment.standalone import StandaloneAugmentation

Location = str | os.PathLike[str]
OVERVIEW_SELECTION_COLUMNS = (
    "label",
    "overall",
    "meets_minimum",
    "clean_accuracy",
    "gaussian_accuracy",
    "win_probability",
)


class Run(SavedRun):
    """One run folder, with its tables as DataFrames."""

    def __init__(self, location: Location) -> None:
        super().__init__(Folder(location))

    def frame(self, name: str) -> pd.DataFrame:
        frame = self.table(name).to_pandas()
        if name == "trials":
            frame.attrs["metric"] = self.spec.selection.metric
        return frame

    @cached_property
    def verdict(self) -> dict[str, Any]:
        from raysearch.report import VERDICT_FILE, verdict_of

        content = self.folder.read(VERDICT_FILE) or b""
        is_current = self.manifest.settled and self._trusts_published
        if is_current and checksum(content) == self.manifest.checksums.get(VERDICT_FILE):
            published = dict(json.loads(content))
            if "reason" in published:  # One without it was decided by an earlier rule.
                return published
        return verdict_of(self.spec, self.manifest, {name: self.frame(name) for name in table_schemas()})

    @property
    def shipped(self) -> str:
        """The `trial_id` of the model that the verdict ships, which is `original` if it keeps that."""
        if not self.spec.spaces:
            raise InputError(f"{self.folder} has no pick: an audit trains no model.")
        if self.verdict["trial_id"] is not None:
            return str(self.verdict["trial_id"])
        families = list(self.frame("selection")["family"])
        if not families:
            raise InputError(f"{self.folder} has no pick: `raysearch status` says why.")
        raise InputError(
            f"{self.folder} has no model to ship. {self.verdict['headline']}. To take one all the same, name "
            f"its family ({', '.join(families)}): `--family NAME` with `export` and `predict`, or the first "
            "argument in Python. To audit it, export it first."
        )

    def select(self, min_clean_accuracy: float | str | None, metric: str | None) -> pd.DataFrame:
        """The rule on the trials so far. None stands for the spec's own setting."""
        settings = self.spec.selection
        minimum = settings.min_clean_accuracy if min_clean_accuracy is None else min_clean_accuracy
        picks = select(self.frame("trials"), minimum, metric or settings.metric)
        if Threshold.read(minimum).anchor == ORIGINAL and not self.spec.has_original:
            raise InputError(f"Z cannot be `{minimum}`: this run has no `model.weights`.")
        return picks


class Results:
    """The tables and the models of one run or several, as `run`, `audit` and `load` return them.

    Each table is a DataFrame attribute, read on first use. Accuracies are fractions from 0 to 1.

    Attributes:
        trials: A row for each trained model, with the scores that select.
        selection: Each family's pick.
        summary: The test figures of the picks, the baseline and the references.
        corruptions: Their accuracy under each corruption at each severity.
        attacks: Their accuracy under each attack. `dir(results)` lists the other tables.

    Example:
        >>> results = raysearch.load("runs/demo")
        >>> results.selection.query("overall")
        >>> results.export(to="model.onnx")
    """

    trials: pd.DataFrame
    selection: pd.DataFrame
    summary: pd.DataFrame
    corruptions: pd.DataFrame
    attacks: pd.DataFrame

    def __init__(self, runs: dict[str, Run], *, with_run_column: bool) -> None:
        self.runs = runs
        self._with_run_column = with_run_column

    def __getattr__(self, name: str) -> pd.DataFrame:
        if name not in table_schemas():
            raise AttributeError(f"Results has no `{name}`. Its tables are: {', '.join(table_schemas())}")
        table = self._joined({label: run.frame(name) for label, run in self.runs.items()})
        setattr(self, name, table)
        return table

    def _joined(self, frames: dict[str, pd.DataFrame]) -> pd.DataFrame:
        if self._with_run_column:
            return pd.concat(frames, names=["run", None]).reset_index("run").reset_index(drop=True)
        (table,) = frames.values()
        return table

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *table_schemas()})

    @property
    def unfinished(self) -> list[str]:
        """Sentences on what another `run` would do, and on damaged files. Empty when all is done."""
        return [sentence for run in self.runs.values() for sentence in run.unfinished]

    @property
    def verdict(self) -> dict[str, Any]:
        """What `--json` prints: the `decision`, its `headline`, the model to ship and its `measures`."""
        if len(self.runs) > 1:
            raise InputError("Each run has a verdict of its own. Load one, or use raysearch.compare.")
        return self._one(None).verdict

    def model(self, name: str | None = None, run: str | None = None) -> "nn.Module":
        """Load a trained model.

        Args:
            name: A family, for its pick at the first seed, or a trial's id. By default the verdict's model.
            run: Which run, if several were loaded.

        Returns:
            A module on the CPU and in eval mode. It takes float N×C×H×W images in [0, 1].

        Example:
            >>> logits = results.model("patch_gaussian")(images)
        """
        from raysearch.api.models import load_model

        model: nn.Module = load_model(self._one(run).state, self._named(name, run))
        return model

    def export(
        self,
        name: str | None = None,
        to: Location | None = None,
        run: str | None = None,
        *,
        force: bool = False,
        int8: bool = False,
        max_loss: float | str | None = None,
    ) -> "Int8Export | None":
        """Write a trained model for use without raysearch.

        Args:
            name: A family or a trial's id, as for `model`. By default the verdict's model.
            to: A file that ends in `.pt2`, `.onnx`, `.safetensors` or `.pth`.
            run: Which run, if several were loaded.
            force: Replace a file that is there.
            int8: Quantise an ONNX file to 8 bits. This needs the run's images, and takes minutes.
            max_loss: With `int8`, the accuracy that may be lost on the validation images, clean and in the
                selection metric: such as `0.01` or `"1%"`. By default 2%.

        Returns:
            With `int8`, the file's size, latency and test figures. Otherwise None.

        Raises:
            RequirementNotMet: Every way of quantising loses more than `max_loss`. Nothing was written.

        Example:
            >>> results.export(to="model.onnx")
        """
        if to is None:
            raise InputError('Say where to write the model, as in export(to="model.onnx").')
        if max_loss is not None and not int8:
            raise InputError("max_loss is a setting of int8=True.")
        state = self._one(run).state
        name = self._named(name, run)
        if int8:
            from raysearch.api.int8 import export_int8

            return export_int8(state, name, to, max_loss=max_loss, force=force, watcher=Watcher())
        from raysearch.api.models import export

        export(state, name, to, force=force)
        return None

    def transform(self, family: str | None = None, run: str | None = None) -> "StandaloneAugmentation":
        """Take a picked augmentation into a training loop of your own.

        Args:
            family: The family whose pick it is. By default that of the verdict's model, which
                changes no image if the baseline or the original is kept.
            run: Which run, if several were loaded.

        Returns:
            A callable that augments images as that pick's training did.

        Example:
            >>> augmented = results.transform()(images)
        """
        from raysearch.api.models import picked_augmentation

        return picked_augmentation(self._one(run).state, self._named(family, run))

    def select(
        self, min_clean_accuracy: float | str | None = None, metric: str | None = None
    ) -> pd.DataFrame:
        """Show what the rule picks with another Z or metric. The run is not changed.

        Args:
            min_clean_accuracy: Z, such as `0.965` or `"baseline - 2%"`. By default each run's own.
            metric: A value of `selection.metric` that the run has scored. By default each run's own.

        Returns:
            A table like `selection`, with a row for each family.

        Example:
            >>> results.select("baseline - 2%")
        """
        return self._joined(
            {label: run.select(min_clean_accuracy, metric) for label, run in self.runs.items()}
        )

    def overview(self) -> pd.DataFrame:
        """The main figures in one small table.

        Returns:
            Each pick's selection scores, and its test figures averaged over seeds. For an audit, each model's
            test figures.

        Example:
            >>> results.overview().round(3)
        """
        model_key = ["run", "family"] if self._with_run_column else ["family"]
        tested = self._overview_test_columns()
        if not self._has_searches:
            return self.summary[[*model_key, "label", *tested]].dropna(axis="columns", how="all")
        key = [*model_key, "config_id"]
        picks = self.selection[[*key, *OVERVIEW_SELECTION_COLUMNS]]
        means = self.summary.groupby(key, as_index=False)[tested].mean()
        return picks.merge(means, on=key, how="left").drop(columns="config_id")

    @property
    def _has_searches(self) -> bool:
        return any(run.spec.spaces for run in self.runs.values())

    def _overview_test_columns(self) -> list[str]:
        tasks = [run.spec.task_spec for run in self.runs.values()]
        has_classifiers = any(task.counts_errors for task in tasks)
        columns = ["test_accuracy", "test_gaussian_accuracy"]
        if has_classifiers:
            columns.append("mce")
        for column in ("corruption_accuracy_subset", "shifted_accuracy"):
            if column in self.summary and self.summary[column].notna().any():
                columns.append(column)
        if not has_classifiers:
            columns += dict.fromkeys(column for task in tasks for column in task.overview_columns)
        return columns

    def __repr__(self) -> str:
        return f"{self._headline()}\n{self.overview().round(3).to_string(index=False)}"

    def _repr_html_(self) -> str:
        table = self.overview().to_html(index=False, float_format="{:.3f}".format, na_rep="")
        return f"<p>{html.escape(self._headline())}</p>{table}"

    def _headline(self) -> str:
        sentences = [f"Results of {', '.join(self.runs)}."]
        if self._has_searches:
            statuses = self.trials["status"].value_counts()
            counts = ", ".join(f"{count} {status}" for status, count in statuses.items())
            sentences.append(f"Trials: {counts or 'none yet'}.")
        return " ".join([*sentences, *self.unfinished])

    def _named(self, name: str | None, run: str | None) -> str:
        return self._one(run).shipped if name is None else name

    def _one(self, run: str | None) -> Run:
        if run is None and len(self.runs) == 1:
            return next(iter(self.runs.values()))
        if run not in self.runs:
            raise InputError(f"Say which run, with run= one of: {', '.join(self.runs)}")
        return self.runs[run]


def load(run: Location | Iterable[Location], *more: Location) -> Results:
    """Open one saved run, or several. This needs neither torch nor Ray, and works while a run goes on.

    Args:
        run: A run folder or its URI, or a list of them.
        *more: Further runs.

    Returns:
        Their tables and models. Given several runs, or a list, every table has a `run` column.

    Example:
        >>> raysearch.load("runs/demo").trials
        >>> raysearch.load("runs/a", "runs/b").selection
    """
    if isinstance(run, str | os.PathLike):
        locations = [run, *more]
        with_run_column = bool(more)
    else:
        locations = [*run, *more]
        with_run_column = True
    if not locations:
        raise InputError("load needs at least one run folder.")
    runs = [Run(location) for location in locations]
    names = [PurePosixPath(without_passwords(saved.folder.location)).name for saved in runs]
    if len(set(names)) < len(names):
        names = [str(saved.folder) for saved in runs]
    return Results(dict(zip(names, runs, strict=True)), with_run_column=with_run_column)
