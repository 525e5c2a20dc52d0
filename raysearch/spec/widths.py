"""The side of a patch: whole pixels, or a share of the image's shorter side."""

import math
from typing import Annotated, Any

from pydantic import PlainValidator, TypeAdapter, ValidationError

from raysearch.spec.values import Count, read_number

_PIXELS = TypeAdapter(Count)


def is_share(value: Any) -> bool:
    return isinstance(value, str) and value.strip().endswith("%")


def _read_width(value: Any) -> int | str:
    if is_share(value):
        if not 0 < (share := read_number(value)) <= 10:
            raise ValueError("should be a share above 0%, up to 1000%")
        return f"{share * 100:.12g}%"
    try:
        return _PIXELS.validate_python(value)
    except ValidationError:
        raise ValueError(
            "should be whole pixels, at least 1, or a share of the shorter side such as 40%"
        ) from None


Width = Annotated[int | str, PlainValidator(_read_width, json_schema_input_type=int | str)]
"""An int is pixels. A share stays text, such as `40%`, so that `100%` is never taken for 1."""


def pixels(width: int | str, side: int) -> int:
    """`width` in images whose shorter side is `side`: the nearest whole number, halves up, and at least 1."""
    if isinstance(width, int):
        return width
    return max(1, math.floor(round(read_number(width) * side, 9) + 0.5))
