"""What a worker knows of its run."""

from dataclasses import dataclass, field, replace

from torch import nn

from raysearch.corruptions import Official
from raysearch.data import Dataset, Split
from raysearch.data.classes import matched
from raysearch.data.index import some
from raysearch.errors import InputError
from raysearch.spec import Spec
from raysearch.spec.code import Sources
from raysearch.store.description import Description
from raysearch.store.folder import Folder
from raysearch.store.manifest import DataFacts
from raysearch.tasks.runtime import TaskRuntime, task_runtime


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
    framings: dict[str, Dataset] = field(default_factory=dict)
    """The same images for each reference that has a size, crop or interpolation of its own."""
    descriptions: dict[str, Description] = field(default_factory=dict)
    """Of each finished model that raysearch exported."""

    @property
    def task(self) -> TaskRuntime:
        return task_runtime(self.data.task)

    @property
    def streamed(self) -> dict[str, Split | Official]:
        """The files that each node must reach for itself, by their description."""
        splits = {"training": self.data.train, "test": self.data.test}
        splits |= {f"shifted `{name}`": own.images for name, own in self.data.shifted.items()}
        files: dict[str, Split | Official] = {
            f"the {name} images of {self.spec.data.source}": split
            for name, split in splits.items()
            if not split.resident
        }
        return files | ({f"the files of {self.official.name}": self.official} if self.official else {})

    def reference(self, name: str) -> nn.Module:
        """One of the spec's `finished_models`, taking the data's images and answering in its classes."""
        model, exported, data = self.spec.finished_models[name], self.exported.get(name), self.data
        if (description := self.descriptions.get(name)) is None:
            return self.task.load_reference(model, data, exported)
        shape, classes = description.preprocessing.shape, description.classes
        of_class = matched(data.classes, classes)
        if len(set(of_class.values())) < max(len(classes), len(data.classes)):
            raise InputError(
                f"`{name}` has the classes {some(classes, 20)}, and this run has {some(data.classes, 20)}. "
                "Audit it on its own."
            )
        numbers = {each: number for number, each in enumerate(classes)}
        outputs = [numbers[of_class[each]] for each in data.classes]
        module = self.task.load_reference(model, replace(data, shape=shape, classes=classes), exported)
        fits = shape == data.shape and outputs == sorted(outputs)
        return module if fits else self.task.adapt(module, shape, outputs).eval()
