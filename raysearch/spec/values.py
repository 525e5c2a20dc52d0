"""Numbers as people type them, and the base class of every group of settings."""

import difflib
import math
import re
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import PydanticCustomError


class Settings(BaseModel):
    """Frozen settings that refuse unknown keys.

    The context of a validation may give other defaults than the declared ones, as `Conventions.defaults`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        valid = list(cls.model_fields)
        for key in value:
            if key not in valid:
                close = difflib.get_close_matches(str(key).lower(), valid, n=1)
                hint = f"did you mean `{close[0]}`? " if close else ""
                context = {"key": key, "advice": f"unknown key; {hint}Valid here: {', '.join(valid)}"}
                raise PydanticCustomError("unknown_key", "{advice}", context)
        return value

    @model_validator(mode="before")
    @classmethod
    def _with_defaults_of_context(cls, value: Any, info: ValidationInfo) -> Any:
        if not info.context or not isinstance(value, dict):
            return value
        # A group that is left out must be validated too, to get its own.
        groups = {
            name: field.default.model_dump(exclude_unset=True)
            for name, field in cls.model_fields.items()
            if isinstance(field.default, Settings)
        }
        return {**groups, **info.context.get(cls.__name__, {}), **value}

    def with_default(self, **defaults: Any) -> Self:
        """With these values for the settings that were not given. They still count as not given."""
        given = self.model_fields_set
        values = dict(self) | {name: value for name, value in defaults.items() if name not in given}
        return self.model_construct(set(given), **values)


def read_number(value: Any) -> Any:
    """Read `5e-4`, `8/255`, `e` and `96.5%`. Anything that is not text is left to the field's own check."""
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if not isinstance(value, str):
        return value
    text = value.strip()
    try:
        if text == "e":
            return math.e
        if text.endswith("%"):
            return round(float(text[:-1]) / 100, 15)
        numerator, slash, denominator = text.partition("/")
        if slash:
            return float(numerator) / float(denominator)
        return float(text)
    except (ValueError, ZeroDivisionError):
        raise ValueError("should be a number, such as 16, 0.5, 5e-4, 8/255, e or 96.5%") from None


def write_share(share: float) -> str:
    """As a percentage that `read_number` reads back."""
    return f"{share * 100:.12g}%"


class Quoted(str):
    """A parameter that was in quotes in YAML, and so is text whatever it looks like."""


def number_if_possible(value: Any) -> Any:
    """For values of no declared type: `8/255` becomes a number, and `reflect` and `Quoted` stay text."""
    if isinstance(value, Quoted):
        return value
    try:
        return read_number(value)
    except ValueError:
        return value


def _read_amount(value: Any) -> int | float:
    number = read_number(value)
    if isinstance(number, int | float) and number < 2**63:
        if 0 < number < 1:
            return float(number)
        is_count = number >= 1 and number == int(number) and "%" not in str(value)
        if is_count or number == 0:
            return int(number)
    raise ValueError("should be a count such as 5000, or a share below 100% such as 10%")


def as_list(value: Any) -> Any:
    """Let one value stand for a list of one."""
    return value if isinstance(value, list | tuple) else [value]


Number = Annotated[float, BeforeValidator(read_number)]
Whole = Annotated[int, BeforeValidator(read_number)]
Count = Annotated[int, Field(ge=1, le=10**9), BeforeValidator(read_number)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(read_number)]
NonNegative = Annotated[float, Field(ge=0), BeforeValidator(read_number)]
Probability = Annotated[float, Field(ge=0, le=1), BeforeValidator(read_number)]
Amount = Annotated[int | float, BeforeValidator(_read_amount)]
"""An int is a count of images; a float is a share of them."""


def _read_milliseconds(value: Any) -> float:
    """A bare number is refused, since it could be meant in either unit."""
    found = re.fullmatch(r"\s*(\d*\.?\d+(?:e[-+]?\d+)?)\s*(ms|s)\s*", str(value).lower())
    if not found or not 0 < float(found[1]) < math.inf:
        raise ValueError("should be a time above 0 with its unit, such as 20ms or 0.5s")
    return float(found[1]) * (1000 if found[2] == "s" else 1)


Latency = Annotated[
    float,
    PlainValidator(_read_milliseconds, json_schema_input_type=str),
    PlainSerializer(lambda milliseconds: f"{milliseconds:.12g}ms"),
]
"""In milliseconds."""

FUNCTION = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*:[A-Za-z_]\w*")
"""The form of a user's own code: `module:function`."""


_PIXELS = TypeAdapter(Count)


def is_share(value: Any) -> bool:
    return isinstance(value, str) and value.strip().endswith("%")


def _read_width(value: Any) -> int | str:
    if is_share(value):
        if not 0 < (share := read_number(value)) <= 10:
            raise ValueError("should be a share above 0%, up to 1000%")
        return write_share(share)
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
