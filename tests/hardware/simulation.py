"""CUDA's rules on a machine without a GPU.

Tensors stay on the CPU. A mark on its storage says that one is "on the GPU", and every call of a torch
function is checked: its tensors and its generator must be on one device, and whatever would make the host
wait for a real GPU is noted. So each `is_cuda` branch runs, and gives real values. No CUDA kernel runs,
autocast casts nothing, and calls that torch makes inside one of its own functions are not checked.
"""

import contextlib
import traceback

import pytest
import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
ATTRIBUTES = {"device": GPU, "is_cuda": True, "is_cpu": False}
READ_BY_THE_HOST = {"tolist", "__format__", "__repr__"}
NEED_HOST_MEMORY = {"numpy", "__array__"}
FROM_LISTS = {"tensor", "as_tensor", "asarray", "new_tensor"}
SIZE_OR_VALUE_READ = {
    *("_local_scalar_dense", "nonzero", "masked_select", "equal", "bincount", "_unique2", "unique_dim"),
    *("unique_consecutive", "_linalg_check_errors"),
}
"""Operators whose CUDA kernels wait, to return a number or to size their result."""
CHECKED_ONLY_ON_A_CPU = {"one_hot"}
ANY_DEVICE = {"_has_compatible_shallow_copy_type", "__set__", "view_as", "expand_as", "reshape_as"}


def is_on_gpu(value):
    return isinstance(value, Tensor) and getattr(value.untyped_storage(), "on_gpu", False)


def names_gpu(value):
    return isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda"


def marked(result):
    for tensor in tree_leaves(result):
        if isinstance(tensor, Tensor):
            tensor.untyped_storage().on_gpu = True
    return result


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.claims_gpu = names_gpu(device)

    @property
    def device(self):
        return GPU if self.claims_gpu else torch.device("cpu")


class SimulatedGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits = []
        """What waited, and where."""

    def wait(self, cause):
        frames = [frame for frame in traceback.extract_stack() if "/raysearch/" in frame.filename]
        self.waits.append(f"{cause} at {frames[-1].filename}:{frames[-1].lineno}" if frames else cause)

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords, name = dict(keywords or {}), function.__name__
        if name == "__get__" and is_on_gpu(arguments[0]):
            attribute = getattr(function.__self__, "__name__", "")
            return ATTRIBUTES[attribute] if attribute in ATTRIBUTES else marked(function(*arguments))
        if name in ("to", "cuda", "cpu", "type_as"):
            return self._move(name, *arguments, **keywords)
        if name == "pin_memory":
            return arguments[0]
        if name == "_parse_to" or name in ANY_DEVICE:
            return function(*arguments, **keywords)
        given = tree_leaves((arguments, keywords))
        on_gpu = names_gpu(keywords["device"]) if keywords.get("device") else any(map(is_on_gpu, given))
        for generator in (each for each in given if isinstance(each, torch._C.Generator)):
            if getattr(generator, "claims_gpu", False) != on_gpu:
                raise RuntimeError(f"{name}: the generator is on another device than the result")
        if not on_gpu:
            return function(*arguments, **keywords)
        if keywords.get("device"):
            keywords["device"] = "cpu"
        self._check(name, arguments, keywords)
        with contextlib.nullcontext() if name in CHECKED_ONLY_ON_A_CPU else _Operators(self):
            result = function(*arguments, **keywords)
        if name == "as_tensor" and result is arguments[0] and not is_on_gpu(result):
            result = result.clone()
        return result if name == "copy_" else marked(result)

    def _check(self, name, arguments, keywords):
        def on_host(values):
            return [v for v in tree_leaves(values) if isinstance(v, Tensor) and v.ndim and not is_on_gpu(v)]

        if name in NEED_HOST_MEMORY:
            raise TypeError("a tensor on the GPU cannot become a NumPy array")
        if name in READ_BY_THE_HOST or (
            name in FROM_LISTS and not is_on_gpu(arguments[name == "new_tensor"])
        ):
            self.wait(name)
        elif name == "copy_":
            if is_on_gpu(arguments[0]) != is_on_gpu(arguments[1]) and not keywords.get("non_blocking"):
                self.wait("a copy between devices")
        elif name in ("__getitem__", "__setitem__"):
            tensor, index, *values = arguments
            if not is_on_gpu(tensor) and any(is_on_gpu(part) and part.ndim for part in tree_leaves(index)):
                raise RuntimeError("a tensor on the CPU is indexed by one on the GPU")
            parts = index if isinstance(index, tuple) else (index,)
            is_mask = any(isinstance(part, Tensor) and part.dtype == torch.bool for part in parts)
            from_host = on_host((index, values)) or any(isinstance(part, list | range) for part in parts)
            if is_mask or from_host or not is_on_gpu(tensor):
                self.wait("indexing by a mask, or with data from another device")
        elif on_host((arguments, keywords)) and not keywords.get("device"):
            raise RuntimeError(f"{name}: tensors on the CPU and on the GPU are mixed")

    def _move(self, name, tensor, *arguments, **keywords):
        was = is_on_gpu(tensor)
        arguments = (name,) if name in ("cuda", "cpu") else arguments
        if arguments and isinstance(arguments[0], Tensor):
            arguments = (GPU if is_on_gpu(arguments[0]) else "cpu", arguments[0].dtype)
        copy = keywords.pop("copy", False)
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*arguments, **keywords)
        will_be = names_gpu(device) if device else was
        if was != will_be and not non_blocking and tensor.numel():
            self.wait("a copy between devices")
        result = tensor.to(
            dtype=dtype, copy=copy or was != will_be, memory_format=layout or torch.preserve_format
        )
        return marked(result) if will_be else result


class _Operators(TorchDispatchMode):
    """Sees the operators inside one function, a backward pass too."""

    def __init__(self, gpu):
        super().__init__()
        self._gpu = gpu

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        keywords, name = keywords or {}, operator.overloadpacket.__name__
        counts_first = operator is torch.ops.aten.repeat_interleave.Tensor and not keywords.get("output_size")
        if (name in SIZE_OR_VALUE_READ or counts_first) and is_on_gpu(arguments[0]):
            self._gpu.wait(name)
        result = operator(*arguments, **keywords)
        writes_first = operator._schema.is_mutable or operator.is_view
        return marked(result) if any(map(is_on_gpu, tree_leaves(arguments))) and not writes_first else result


def _grouped(lists, with_indices=False, group=Optimizer._group_tensors_by_device_and_dtype):
    """An optimiser's tensors by device, which C++ would give as the CPU."""
    device = GPU if any(map(is_on_gpu, lists[0])) else torch.device("cpu")
    return {(device, dtype): own for (_, dtype), own in group(lists, with_indices).items()}


@contextlib.contextmanager
def simulated_gpu(bfloat16=True):
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": "simulated",
        "get_device_capability": (9, 0),
        "get_arch_list": ["sm_75"],
        "is_bf16_supported": bfloat16,
        "is_current_stream_capturing": False,
        "mem_get_info": (2**34, 2**34),
        "get_rng_state": torch.zeros(16, dtype=torch.uint8),
        **dict.fromkeys(["synchronize", "set_device", "set_rng_state", "empty_cache", "_lazy_init"]),
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, answer in answers.items():
            patch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
        patch.setattr(torch.backends.cuda, "is_built", lambda: True)
        patch.setattr(torch, "Generator", Generator)
        patch.setattr(torch.cuda, "default_generators", (Generator("cuda"),))
        patch.setattr(torch.accelerator, "current_accelerator", lambda **_: None)
        patch.setattr(Optimizer, "_group_tensors_by_device_and_dtype", staticmethod(_grouped))
        with SimulatedGpu() as gpu:
            yield gpu
