"""What a worker knows of its run."""

from dataclasses import dataclass, field, replace

from torch import nn

from raysearch.corruptions import Official
from raysearch.data import Dataset, Split
from raysearch.data.classes import matched
from raysearch.data.index import some
from raysearch.errors import InputError
from raysearch.spec import ORIGINAL, Spec
from raysearch.spec.code import Sources
from raysearch.store.description import Description
from raysearch.store.folder import Folder
from raysearch.store.interface import Interface
from raysearch.store.manifest import DataFacts
from raysearch.tasks.runtime import TaskRuntime, task_runtime


@dataclass(frozen=True)
class Views:
    """The run's images as one given model gets them. None stands for the run's own."""

    clean: Dataset | None = None
    """At its own size and crop."""
    damaged: Dataset | None = None
    """With its own crop, at the run's scale: noise, corruptions and attacks come before its resize."""


@dataclass(frozen=True)
class RunContext:
    """All that a worker needs. It travels once to each node, so workers never read the driver's files."""

    folder: Folder
    spec: Spec
    data: Dataset
    facts: DataFacts
    official: Official | None
    sources: Sources
    exported: dict[str, bytes]
    """The `.pt2` and ONNX references, by name."""
    views: dict[str, Views] = field(default_factory=dict)
    """For each finished model that has a size, crop or interpolation of its own."""
    descriptions: dict[str, Description] = field(default_factory=dict)
    """Of each finished model that raysearch exported."""
    interfaces: dict[str, Interface] = field(default_factory=dict)
    """What each finished model takes and gives."""

    @property
    def task(self) -> TaskRuntime:
        return task_runtime(self.data.task)

    @property
    def streamed(self) -> dict[str, Split | Official]:
        """The files that each node must reach for itself, by their description."""
        splits = {"training": self.data.train, "test": self.data.test}
        splits |= {f"shifted `{name}`": shifted.images for name, shifted in self.data.shifted.items()}
        for name, views in self.views.items():
            if views.clean and self.data.test.resident:
                splits[f"test (for `{name}`)"] = views.clean.test
        files: dict[str, Split | Official] = {
            f"the {name} images of {self.spec.data.source}": split
            for name, split in splits.items()
            if not split.resident
        }
        if self.official:
            files[f"the files of {self.official.name}"] = self.official
        return files

    def reference(self, name: str) -> nn.Module:
        """One of the spec's `finished_models`, taking the data's images and answering in its classes."""
        model = self.spec.finished_models[name]
        interface = self.interfaces.get(name, Interface())
        views = self.views.get(name, Views())
        seen = views.clean or self.data
        shape = (interface.input.channels or seen.shape[0], *(interface.input.size or seen.shape[1:]))
        if model.weights and name not in self.descriptions:  # It is built for the images' channels.
            shape = (seen.shape[0], *shape[1:])
        outputs = self.named_outputs(name)
        if outputs:
            classes = interface.output.classes
        else:
            classes = self.data.classes
            outputs = list(range(len(classes)))

        # Only the original is built as the trials are, since they start from it.
        is_former = self.data.has_former_models and self.spec.has_original and name == ORIGINAL
        as_trained = replace(self.data, shape=shape, classes=classes, has_former_models=is_former)
        module = self.task.load_reference(model, as_trained, self.exported.get(name))
        shapes = {(view or self.data).shape for view in (None, views.clean, views.damaged)}
        if shapes == {shape} and outputs == sorted(outputs):
            return module
        return self.task.adapt(module, shape, outputs, interface.input.interpolation).eval()

    def named_outputs(self, name: str) -> list[int]:
        """A finished model's output for each of the data's classes. Empty if its names do not tell."""
        names = self.interfaces.get(name, Interface()).output.classes
        classes = self.data.classes
        if names == classes:
            return list(range(len(names)))
        of_class = matched(classes, names)
        if len(set(of_class.values())) == len(names) == len(classes):
            return [names.index(of_class[label]) for label in classes]
        if name in self.descriptions or (of_class and len(names) != len(classes)):
            raise InputError(
                f"`{name}` has the classes {some(names, 20)}, and this run has {some(classes, 20)}. "
                "Name them alike, or audit it on its own."
            )
        return []
