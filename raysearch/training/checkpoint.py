"""Weights and checkpoints as safetensors bytes. Nothing is pickled."""

import hashlib
import json
from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor

from raysearch.store.records import Epoch
from raysearch.training.trainer import PartialEpoch, Trainer


def to_bytes(tensors: Mapping[str, Tensor]) -> bytes:
    plain = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    return safetensors.torch.save(plain)


def snapshot(trainer: Trainer) -> bytes:
    """The model, the optimiser and the steps so far, which also fix the schedule and the random state."""
    tensors = {f"model/{name}": tensor for name, tensor in trainer.model.state_dict().items()}
    for index, state in trainer.optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{index}/{name}": value for name, value in state.items() if value is not None}
    partial = trainer.partial
    rest = {
        "history": [epoch.model_dump() for epoch in trainer.history],
        "scaler": trainer.scaler.state_dict(),
        "partial": [partial.steps, partial.loss, partial.seconds],
    }
    tensors |= {f"random/{name}": state for name, state in partial.random.items()}
    tensors["rest"] = as_tensor(json.dumps(rest).encode())
    return to_bytes(tensors | {"sha256": as_tensor(_checksum(tensors))})


def restore(trainer: Trainer, content: bytes) -> bool:
    """False, with the trainer untouched, if the checkpoint is damaged."""
    try:
        tensors = safetensors.torch.load(content)
        if tensors.pop("sha256").numpy().tobytes() != _checksum(tensors):
            return False
    except (safetensors.SafetensorError, KeyError):
        return False
    rest = json.loads(tensors.pop("rest").numpy().tobytes())
    weights = {name: tensors.pop(f"model/{name}") for name in trainer.model.state_dict()}
    trainer.model.load_state_dict(weights)
    random_keys = [key for key in tensors if key.startswith("random/")]
    random_states = {key.removeprefix("random/"): tensors.pop(key).clone() for key in random_keys}
    steps, loss, seconds = rest.get("partial", (0, 0.0, 0.0))
    trainer.partial = PartialEpoch(steps, loss, seconds, random_states)
    _restore_optimizer(trainer.optimizer, tensors)
    if rest["scaler"]:
        trainer.scaler.load_state_dict(rest["scaler"])
    trainer.history = [Epoch.model_validate(epoch) for epoch in rest["history"]]
    return True


def _restore_optimizer(optimizer: torch.optim.Optimizer, tensors: Mapping[str, Tensor]) -> None:
    """Each key is `optimizer/INDEX/NAME`, with the index of a parameter."""
    parameters = [weight for group in optimizer.param_groups for weight in group["params"]]
    state_dict = optimizer.state_dict()
    for key, tensor in tensors.items():
        _, index, name = key.split("/")
        state = state_dict["state"].setdefault(int(index), {})
        if name == "step":
            state[name] = tensor.clone()
        else:  # A fused optimiser walks memory in order, so its state must be laid out as its parameter is.
            state[name] = torch.empty_like(parameters[int(index)]).copy_(tensor)
    optimizer.load_state_dict(state_dict)


def as_tensor(content: bytes) -> Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


def _checksum(tensors: Mapping[str, Tensor]) -> bytes:
    hasher = hashlib.sha256()
    for name in sorted(tensors):
        hasher.update(name.encode())
        hasher.update(tensors[name].detach().cpu().reshape(-1).view(torch.uint8).numpy().tobytes())
    return hasher.digest()
