"""The size and speed of each model, measured once, before any other work of the run begins."""

from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from raysearch.errors import InputError
from raysearch.hardware import Hardware, describe_error, torch_settings
from raysearch.measure.context import RunContext
from raysearch.measure.latency import latency_ms, processor_name
from raysearch.models.reference import tensors_digest
from raysearch.spec import Configuration, Spec, code
from raysearch.spec.configuration import describe_model
from raysearch.spec.recipe import Train
from raysearch.store.manifest import Manifest, Profile
from raysearch.training.trainer import make_model

ONE_THREAD = Hardware(torch.device("cpu"), threads=1)


@code.no_exit()
def add_profiles(context: RunContext, manifest: Manifest) -> None:
    """Time the models that have no profile yet. Times from another processor cannot stand beside new ones."""
    spec, processor = context.spec, processor_name()
    models: dict[str, tuple[str, Callable[[], nn.Module]]] = {
        manifest.profile_key(each): (
            f"model {each.model}",
            partial(make_model, each, context.data, download=False),
        )
        for each in _networks(spec)
    }
    models |= {key: (name, partial(context.reference, name)) for name, key in manifest.references.items()}
    if spec.selection.max_latency:  # Say why a model could not be timed.
        manifest.profiles = {key: own for key, own in manifest.profiles.items() if own.latency_ms}
    if models.keys() - manifest.profiles.keys():
        manifest.profiles = {key: own for key, own in manifest.profiles.items() if own.processor == processor}
    own_sizes = {manifest.references[name]: views.clean for name, views in context.views.items()}
    for key, (name, build) in models.items():
        if key not in manifest.profiles:
            data = own_sizes.get(key) or context.data
            image = next(data.train.batches(1, "cpu", stop=1))[0].contiguous() / 255
            with torch_settings(ONE_THREAD):  # Also as it is built, when an ONNX model takes its threads.
                manifest.profiles[key] = _profile(name, build().eval(), image, context, processor)
    probes = {manifest.profile_key(example): example for example in spec.examples if example.is_plain_probe}
    for example in probes.values():
        if example.model.function and (profile := manifest.profile(example)):
            profile.has_fixed_backbone = _has_fixed_backbone(example, context)


def _has_fixed_backbone(configuration: Configuration, context: RunContext) -> bool:
    digests = set()
    for seed in (0, 1):
        with torch_settings(ONE_THREAD):
            torch.manual_seed(seed)
            model = make_model(configuration, context.data, download=False)
            _, backbone = context.task.head_and_backbone(model, context.data)
        digests.add(tensors_digest(backbone))
    return len(digests) == 1


def _networks(spec: Spec) -> list[Configuration]:
    """Each model, with and without a BaSS layer as far as the search has those."""
    layers = {example.train.balance is None: example.train.balance for example in spec.examples}
    return [
        Configuration(model=model, train=Train(balance=layer))
        for model in spec.trained_models
        for layer in layers.values()
    ]


def _profile(
    name: str, model: nn.Module, image: torch.Tensor, context: RunContext, processor: str
) -> Profile:
    try:
        latency = latency_ms(model, image)
    except Exception as error:
        if context.spec.selection.max_latency:
            raise InputError(f"{name} cannot be timed on one image: {describe_error(error)}") from error
        latency = None  # The rehearsal says whether the run needs a batch of one.
    return Profile(
        input_size=context.task.input_size(model, context.data.shape),
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        latency_ms=latency,
        processor=processor,
    )


def over_budget(spec: Spec, manifest: Manifest) -> list[str]:
    """A sentence for each model over `selection.max_latency`. Raises `InputError` if the baseline's is."""
    budget, sentences = spec.selection.max_latency, []
    for example in spec.examples if budget else ():
        profile = manifest.profile(example)
        if profile and profile.exceeds(budget):
            fact = (
                f"{describe_model(example.model, size=True)} takes {profile.latency_ms:g} ms on one thread "
                f"of {profile.processor}, over the {budget:g} ms of selection.max_latency"
            )
            if example is spec.examples[0]:
                raise InputError(
                    f"{fact}. It is the baseline's model, which every gain is measured from. Give a faster "
                    "`model`, or raise the budget."
                )
            sentences.append(f"{fact}, so it is not trained.")
    return list(dict.fromkeys(sentences))
