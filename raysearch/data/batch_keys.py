"""What a batch of images is, so that caches can find it without reading its pixels.

A split gives each of its batches a key. A step that always turns the same images into the same result
passes a new key on. Any other tensor has none, and nothing is cached for it.
"""

from typing import Any

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from raysearch.data.cache import code_version, key_of

_KEYS: Any = WeakIdKeyDictionary()
"""From a tensor to its key, and to torch's count of its changes at that time."""


def with_key(images: Tensor, *description: Any) -> Tensor:
    """The same tensor. `description` is plain values that decide all of its pixels."""
    if not images.is_inference():  # Those do not count their changes.
        key = key_of(code_version(), tuple(images.shape), *description)
        _KEYS[images] = key, images._version
    return images


def with_derived_key(result: Tensor, source: Tensor, *step: Any) -> Tensor:
    """`result`, with a key if `source` has one. `step` is all else that the result depends on."""
    source_key = batch_key(source)
    if source_key is None:
        return result
    return with_key(result, source_key, *step)


def batch_key(images: Tensor) -> str | None:
    """None if the images were given no key, or have been changed in place since."""
    if images not in _KEYS:
        return None
    key, version = _KEYS[images]
    return str(key) if version == images._version else None
