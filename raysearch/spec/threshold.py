"""Z, the lowest clean accuracy that a pick may have."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from raysearch.spec.values import read_number, write_share

BASELINE = "baseline"
"""The family that trains the shared model and recipe, with no augmentation."""
ORIGINAL = "original"
"""The model as it came in `model.weights`, before any training."""
RELATIVE = re.compile(r"(?P<anchor>[^\W\d][^%]{0,99}?)\s*(?:(?P<sign>[+-])\s*(?P<points>\d*\.?\d+)\s*%)?")
MARGIN_WITHOUT_PERCENT = re.compile(rf"(\s|^{BASELINE}|^{ORIGINAL})[+-]", re.IGNORECASE)


@dataclass(frozen=True)
class Threshold:
    """Z: an accuracy from 0 to 1 or, if `relative`, an offset from that of the `anchor`."""

    value: float
    relative: bool
    anchor: str = BASELINE
    """A family, which stands for its most accurate configuration; or `original` for the model as it came."""

    @classmethod
    def read(cls, given: "float | str | Threshold") -> "Threshold":
        """Read `baseline - 0.5%`, `backbones`, `96.5%`, `96.5` or `0.965`."""
        if isinstance(given, Threshold):
            return given
        valid = "should be an accuracy up to 100% (96.5%, 96.5 or 0.965), or such as `baseline - 0.5%`"
        text = str(given).strip().replace("−", "-").replace("–", "-")
        if (match := RELATIVE.fullmatch(text)) and not MARGIN_WITHOUT_PERCENT.search(match["anchor"]):
            offset = read_number(f"{match['sign']}{match['points']}%") if match["sign"] else 0.0
            if abs(offset) > 1:
                raise ValueError(valid)
            anchor = match["anchor"]
            if anchor.lower() in (BASELINE, ORIGINAL):
                anchor = anchor.lower()
            return cls(offset, relative=True, anchor=anchor)
        try:
            number = read_number(text)
        except ValueError:
            raise ValueError(valid) from None
        if number > 1 and "%" not in text:
            number = round(number / 100, 15)
        if not 0 <= number <= 1:
            raise ValueError(valid)
        return cls(number, relative=False)

    def resolve(self, *, family: Callable[[str], Any], original: Callable[[], Any]) -> Any:
        """Z as an accuracy, or as one for each bootstrap draw.

        The arguments give the clean accuracy of the anchor, or NaN while it has none. At most one is called.
        """
        if not self.relative:
            return self.value
        anchor = original() if self.anchor == ORIGINAL else family(self.anchor)
        return anchor + self.value

    def __str__(self) -> str:
        if not self.relative:
            return write_share(self.value)
        points = f"{abs(self.value) * 100:.10f}".rstrip("0").rstrip(".")
        return f"{self.anchor} {'-' if self.value <= 0 else '+'} {points}%"


def _read_setting(given: Any) -> Threshold:
    """Rounded as the saved spec writes it, so that a resumed run has the very same Z."""
    return Threshold.read(str(Threshold.read(given)))


ThresholdSetting = Annotated[Threshold, PlainValidator(_read_setting), PlainSerializer(str, return_type=str)]
DEFAULT_Z = Threshold(-0.005, relative=True)
