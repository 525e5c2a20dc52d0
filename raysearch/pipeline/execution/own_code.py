"""What the user's functions do on this machine. They may read files that a run knows nothing of."""

import torch

from raysearch.data import Dataset
from raysearch.measure.context import RunContext
from raysearch.measure.damaged_batches import corrupted
from raysearch.models.reference import tensors_digest
from raysearch.spec import Configuration, Spec
from raysearch.spec.recipe import Model
from raysearch.training.trainer import make_augmenter, make_model


def may_read_files(spec: Spec) -> bool:
    models = (*spec.trained_models, *spec.references.values())
    return bool(spec.functions) or any(model.reads_own_files for model in models)


def starting_weights(context: RunContext) -> dict[Model, str]:
    """For each model that may read files of its own, a digest of the tensors that it loads."""
    models = [model for model in context.spec.trained_models if model.reads_own_files]
    return {model: _digest_of_loaded(model, context.data) for model in models}


def _digest_of_loaded(model: Model, data: Dataset) -> str:
    """A tensor counts as loaded if it is the same under two seeds."""
    built = []
    for seed in (0, 1):
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            built.append(make_model(Configuration(model=model), data).network.state_dict())
    first, second = built
    loaded = {}
    for name, tensor in first.items():
        if name in second and tensors_digest({name: tensor}) == tensors_digest({name: second[name]}):
            loaded[name] = tensor
    return tensors_digest(loaded)[:16]


def try_functions(context: RunContext) -> None:
    """Call each reference, augmentation and corruption that is the user's own. Their errors pass through."""
    spec = context.spec
    data = context.data
    for name, model in spec.references.items():
        if model.reads_own_files:
            context.reference(name)
    batches = list(data.train.batches(2, "cpu", stop=2))
    by_functions = {
        tuple(example.step_functions): example for example in spec.examples if example.step_functions
    }
    for example in by_functions.values():
        make_augmenter(example, data)(batches[0][0], torch.Generator())
    for name in set(spec.corruption_names) & set(spec.functions):
        next(corrupted(batches, name, 1, context.task))
