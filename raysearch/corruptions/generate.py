"""Corrupt a batch of images."""

from collections.abc import Callable

import torch
from torch import Tensor

from raysearch.corruptions import blur, digital, noise, weather
from raysearch.corruptions.constants import ELASTIC_STRENGTHS, Arguments, arguments, size_class
from raysearch.corruptions.draws import Draws
from raysearch.corruptions.filters import WHITE, truncate
from raysearch.errors import InputError
from raysearch.spec.code import resolve
from raysearch.spec.corruptions import BUILT_IN_CORRUPTIONS, SEVERITIES, STACK, parts_of
from raysearch.spec.values import FUNCTION

MIN_SIDE = 8
CPU_CHUNK = 8 * 3 * 224 * 224
"""Values corrupted at a time on a CPU: few enough that the temporaries stay in its cache."""

# A procedure takes whole grey levels, which it may overwrite, the draws and its constants. It returns
# levels that are not yet clipped or truncated.
PROCEDURES: dict[str, Callable[..., Tensor]] = {
    "gaussian_noise": noise.gaussian_noise,
    "shot_noise": noise.shot_noise,
    "impulse_noise": noise.impulse_noise,
    "defocus_blur": blur.defocus_blur,
    "glass_blur": blur.glass_blur,
    "motion_blur": blur.motion_blur,
    "zoom_blur": blur.zoom_blur,
    "snow": weather.snow,
    "frost": weather.frost,
    "fog": weather.fog,
    "brightness": digital.brightness,
    "contrast": digital.contrast,
    "elastic_transform": digital.elastic_transform,
    "pixelate": digital.pixelate,
    "jpeg_compression": digital.jpeg_compression,
    "speckle_noise": noise.speckle_noise,
    "gaussian_blur": blur.gaussian_blur,
    "spatter": weather.spatter,
    "saturate": digital.saturate,
    "low_light": noise.low_light,
}
WITHOUT_DRAWS = ("brightness", "contrast", "pixelate", "jpeg_compression", "gaussian_blur", "saturate")
"""These take smaller chunks, which suit the cache better and change nothing in their result."""
WHOLE_LEVELS = ("shot_noise", "pixelate", "jpeg_compression")
"""The procedures that leave nothing to clip or truncate."""


def corrupt(images: Tensor, name: str, severity: int = 3, generator: torch.Generator | None = None) -> Tensor:
    """Apply a Common Corruption or `low_light` to a batch, with separate random draws for each image.

    Args:
        images: Float N×C×H×W in [0, 1], grey or RGB, and at least 8 px a side. It is read as 8-bit, and is
            not changed.
        name: The corruption, such as `fog`, or a stack that is applied in turn: `motion_blur+low_light`.
        severity: From 1 (mild) to 5 (severe).
        generator: The source of random draws. They are made on its device, so a CPU generator gives the same
            draws wherever the images are. By default, torch's global generator.

    Returns:
        New images with the shape, dtype and device of `images`, whose values are multiples of 1/255.

    Example:
        >>> import torch
        >>> from raysearch.corruptions import corrupt
        >>> corrupt(torch.rand(8, 3, 32, 32), "fog", severity=5).shape
        torch.Size([8, 3, 32, 32])
    """
    for part in parts_of([str(name)]):
        check_cell(part, severity)
    _check_images(images)
    if len(images) == 0:
        return images.clone()
    return apply_named(images, name, int(severity), generator)


def apply_named(
    images: Tensor, name: str, severity: int, generator: torch.Generator | None, *, warp: bool = True
) -> Tensor:
    """Apply any corruption that a spec can name: a built-in one, the user's own, or a stack of them.

    Without `warp`, `elastic_transform` leaves objects where they are.
    """
    for part in name.split(STACK):
        if FUNCTION.fullmatch(part):
            images = _own_corruption(images, part, severity, generator)
            continue
        check_cell(part, severity)
        check_shape(images)
        if part == "elastic_transform" and not warp:
            constants = (ELASTIC_STRENGTHS[severity - 1],)
            images = apply(images, part, constants, generator, digital.elastic_without_warp)
        else:
            images = apply(images, part, arguments(part, severity, size_class(*images.shape[2:])), generator)
    return images


def _own_corruption(images: Tensor, name: str, severity: int, generator: torch.Generator | None) -> Tensor:
    """The user's `module:function`. It works on the CPU, so that every device sees the same."""
    result = resolve(name)(images.cpu(), severity=severity, generator=generator)
    if not isinstance(result, Tensor) or result.shape != images.shape or not result.is_floating_point():
        raise InputError(f"`{name}` should return a float tensor of the shape that it is given")
    if not result.isfinite().all():
        raise InputError(f"`{name}` returned NaN or infinity at severity {severity}")
    return result.clamp(0, 1).to(images.device)


def apply(
    images: Tensor,
    name: str,
    constants: Arguments,
    generator: torch.Generator | None,
    procedure: Callable[..., Tensor] | None = None,
) -> Tensor:
    """Do the work of `corrupt` with the given constants, without checking the arguments."""
    procedure = procedure or PROCEDURES[name]
    draws = Draws(generator, images.device)
    # The chunks decide which image gets which draws, so they follow the generator's device, not the images'.
    chunk = max(CPU_CHUNK // images[0].numel(), 1) if draws.draw_device.type == "cpu" else len(images)
    if name in WITHOUT_DRAWS and images.is_cpu:
        chunk = max(chunk // 4, 1)
    result = images.new_empty(images.shape, dtype=torch.float32)
    with torch.no_grad(), torch.autocast(images.device.type, enabled=False):
        for clean, levels in zip(images.split(chunk), result.split(chunk), strict=True):
            torch.mul(clean.float(), WHITE, out=levels).round_()
            changed = procedure(levels, draws, *constants)
            torch.div(changed if name in WHOLE_LEVELS else truncate(changed, out=levels), WHITE, out=levels)
    return result.to(images.dtype)


def check_cell(name: str, severity: int) -> None:
    """Raise `InputError` unless `name` is a built-in corruption and `severity` is from 1 to 5."""
    if name not in BUILT_IN_CORRUPTIONS:
        raise InputError(f"`{name}` is not a corruption; use one of {', '.join(BUILT_IN_CORRUPTIONS)}")
    if severity not in SEVERITIES:
        raise InputError(f"severity must be 1, 2, 3, 4 or 5, not {severity!r}")


def check_shape(images: Tensor) -> None:
    if images.ndim != 4 or images.shape[1] not in (1, 3) or min(images.shape[2:]) < MIN_SIDE:
        raise InputError(
            f"images must be N×C×H×W with 1 or 3 channels and sides of at least {MIN_SIDE} px, "
            f"not {tuple(images.shape)}"
        )


def _check_images(images: Tensor) -> None:
    if not isinstance(images, Tensor) or not images.is_floating_point():
        kind = images.dtype if isinstance(images, Tensor) else type(images).__name__
        raise InputError(f"images must be a float tensor in [0, 1], not {kind}")
    check_shape(images)
    if len(images):
        low, high = torch.stack(images.detach().aminmax()).tolist()
        if not 0 <= low <= high <= 1:
            raise InputError(
                f"images must be in [0, 1], but range from {low:g} to {high:g}; "
                "divide 8-bit values by 255, and corrupt before normalising"
            )
