"""The size and speed of each model, measured once, before any other work of the run begins."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from raysearch.data import Dataset
from raysearch.errors import InputError
from raysearch.hardware import Hardware, describe_error, torch_settings
from raysearch.measure.context import RunContext, Views
from raysearch.measure.latency import onnx_latency_ms, processor_name, size_mb, torch_latency_ms
from raysearch.measure.timed_export import export_to_time
from raysearch.models.reference import Adapted, tensors_digest
from raysearch.spec import Configuration, Spec, code
from raysearch.spec.configuration import describe_model
from raysearch.spec.recipe import Train
from raysearch.store.manifest import Manifest, Profile
from raysearch.training.trainer import make_model

ONE_THREAD = Hardware(torch.device("cpu"), threads=1)


@dataclass(frozen=True)
class _TimedModel:
    """A network that a run trains, or a model that it was given."""

    key: str
    """Of its profile."""
    name: str
    build: Callable[[], nn.Module]
    data: Dataset
    """The images as it gets them."""
    onnx_file: bytes | None = None
    """If it was given as one."""


@code.no_exit()
def add_profiles(context: RunContext, manifest: Manifest, note: Callable[[str], None] | None = None) -> None:
    """Time the models that have no profile yet. Times from another processor cannot stand beside new ones."""
    spec = context.spec
    processor = processor_name()
    models = _timed_models(context, manifest)
    keeps_torch = any(map(_is_from_before_exports, manifest.profiles.values()))
    if spec.selection.max_latency:  # Say why a model could not be timed.
        manifest.profiles = {key: profile for key, profile in manifest.profiles.items() if profile.latency_ms}
    if any(model.key not in manifest.profiles for model in models):
        manifest.profiles = {
            key: profile for key, profile in manifest.profiles.items() if profile.processor == processor
        }
        if note:
            note("Timing each model on one CPU thread.")
    for model in models:
        if model.key not in manifest.profiles:
            with torch_settings(ONE_THREAD):
                manifest.profiles[model.key] = _profile(model, context, keeps_torch)

    probes = {manifest.profile_key(example): example for example in spec.examples if example.is_plain_probe}
    for example in probes.values():
        if example.model.function and (profile := manifest.profile(example)):
            profile.has_fixed_backbone = _has_fixed_backbone(example, context)


def _is_from_before_exports(profile: Profile) -> bool:
    """A run that timed every model in torch goes on doing so, so that its budget keeps its meaning."""
    return profile.runtime == "torch" and profile.export_error is None


def _timed_models(context: RunContext, manifest: Manifest) -> list[_TimedModel]:
    models = []
    for network in networks(context.spec):
        build = partial(make_model, network, context.data, download=False)
        models.append(
            _TimedModel(manifest.profile_key(network), f"model {network.model}", build, context.data)
        )
    for name, key in manifest.references.items():
        data = context.views.get(name, Views()).clean or context.data
        onnx_file = context.exported[name] if context.spec.finished_models[name].is_onnx else None
        models.append(_TimedModel(key, name, partial(context.reference, name), data, onnx_file))
    return models


def _has_fixed_backbone(configuration: Configuration, context: RunContext) -> bool:
    digests = set()
    for seed in (0, 1):
        with torch_settings(ONE_THREAD):
            torch.manual_seed(seed)
            model = make_model(configuration, context.data, download=False)
            _, backbone = context.task.head_and_backbone(model, context.data)
        digests.add(tensors_digest(backbone))
    return len(digests) == 1


def networks(spec: Spec) -> list[Configuration]:
    """Each model, with and without a BaSS layer as far as the search has those."""
    layers = {example.train.balance is None: example.train.balance for example in spec.examples}
    return [
        Configuration(model=model, train=Train(balance=layer))
        for model in spec.trained_models
        for layer in layers.values()
    ]


def _profile(model: _TimedModel, context: RunContext, keeps_torch: bool) -> Profile:
    module = model.build().eval()
    images, _ = next(model.data.train.batches(1, "cpu", stop=1))
    image = images.contiguous() / 255
    if keeps_torch and not model.onnx_file:
        speed = _speed_in_torch(model.name, module, image, context.spec)
    else:
        try:
            speed = _speed_in_onnxruntime(model, module, context)
        except Exception as error:  # Whatever stops its export, it can still be trained and scored.
            speed = _speed_in_torch(model.name, module, image, context.spec)
            speed["export_error"] = describe_error(error)
    return Profile(
        input_size=context.task.input_size(module, context.data.shape),
        parameters=sum(parameter.numel() for parameter in module.parameters()),
        processor=processor_name(),
        **speed,
    )


def _speed_in_onnxruntime(model: _TimedModel, module: nn.Module, context: RunContext) -> dict[str, Any]:
    shape = model.data.shape
    if isinstance(module, Adapted):  # What fits it to this run's images would not ship with it.
        shape = (module.channels, *module.resize.size)
        module = module.model
    content = model.onnx_file
    if content is None:
        context.task.check_export(".onnx")
        content = export_to_time(module, shape, model.key)
    return {
        "latency_ms": onnx_latency_ms(content, shape),
        "runtime": "onnxruntime",
        "size_mb": size_mb(content),
    }


def _speed_in_torch(name: str, module: nn.Module, image: Tensor, spec: Spec) -> dict[str, Any]:
    try:
        latency = torch_latency_ms(module, image)
    except Exception as error:
        if spec.selection.max_latency:
            raise InputError(f"{name} cannot be timed on one image: {describe_error(error)}") from error
        latency = None  # The rehearsal says whether the run needs a batch of one.
    return {"latency_ms": latency, "runtime": "torch"}


def over_budget(spec: Spec, manifest: Manifest) -> list[str]:
    """A sentence for each model over `selection.max_latency`. Raises `InputError` if the baseline's is."""
    budget = spec.selection.max_latency
    if not budget:
        return []
    sentences = []
    for example in spec.examples:
        profile = manifest.profile(example)
        if profile and profile.exceeds(budget):
            name = describe_model(example.model, size=True)
            if profile.export_error:
                name += ", which cannot be exported to ONNX,"
            fact = (
                f"{name} takes {profile.latency_ms:g} ms in {profile.runtime} on one thread "
                f"of {profile.processor}, over the {budget:g} ms of selection.max_latency"
            )
            if example is spec.examples[0]:
                raise InputError(
                    f"{fact}. It is the baseline's model, which every gain is measured from. Give a faster "
                    "`model`, or raise the budget."
                )
            sentences.append(f"{fact}, so it is not trained.")
    return list(dict.fromkeys(sentences))
