"""The model and how it is trained."""

import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from raysearch.spec.augment import Tau
from raysearch.spec.values import FUNCTION, Count, NonNegative, Positive, Probability, Settings

BUILT_IN_MODELS = ("small", "resnet18", "resnet50", "resnet200", "densenet", "resnext29", "shake-shake-112")
WIDE_RESNET = re.compile(r"wrn-(\d{1,3})-([1-9]\d?)")


class Model(Settings):
    """One architecture. A plain string is a built-in name, `module:function` or a `.pt2` file."""

    name: str | None = None
    timm: str | None = None
    torchvision: str | None = None
    function: str | None = None
    """`module:function`, called as `function(num_classes)`."""
    file: str | None = None
    """An exported `.pt2`. Only references can be files."""
    pretrained: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return {"file" if value.endswith(".pt2") else "function" if ":" in value else "name": value}

    @model_validator(mode="after")
    def _one_known_source(self) -> Self:
        if sum(map(bool, (self.name, self.timm, self.torchvision, self.function, self.file))) != 1:
            raise ValueError("should give exactly one of name, timm, torchvision, function and file")
        if self.pretrained and not (self.timm or self.torchvision):
            raise ValueError("only timm and torchvision models can be pretrained")
        if self.function and not FUNCTION.fullmatch(self.function):
            raise ValueError("should be module:function")
        if self.name and self.name not in BUILT_IN_MODELS:
            wide = WIDE_RESNET.fullmatch(self.name)
            if not wide or int(wide[1]) % 6 != 4 or int(wide[1]) < 10:
                raise ValueError(
                    f"should be {', '.join(BUILT_IN_MODELS)}, wrn-D-K with D = 10, 16, 22, …, "
                    "{timm: NAME}, {torchvision: NAME} or module:function"
                )
        return self

    def __str__(self) -> str:
        return str(self.name or self.timm or self.torchvision or self.function or self.file)


def within_pixel_range(eps: float) -> float:
    """Refuse an L∞ budget that was meant in grey levels."""
    if eps >= 1:
        raise ValueError(f"eps {eps:g} covers the whole pixel range under Linf; did you mean {eps:g}/255?")
    return eps


LinfBudget = Annotated[Positive, AfterValidator(within_pixel_range)]


class Adversarial(Settings):
    """Adversarial training under L∞."""

    objective: Literal["pgd_at", "trades", "mart", "patch_pgd"] = "pgd_at"
    eps: LinfBudget = 8 / 255
    steps: Count = 10
    step_size: LinfBudget | None = None
    """By default eps / 4."""
    beta: NonNegative | None = None
    """The weight of the KL term: by default 6 for TRADES and 5 for MART."""
    width: Count | None = None
    """The side of Patch PGD's patch."""

    @model_validator(mode="after")
    def _fits_objective(self) -> Self:
        if (self.objective == "patch_pgd") != (self.width is not None):
            raise ValueError("`width` is needed by patch_pgd, and by no other objective")
        if self.beta is not None and self.objective not in ("trades", "mart"):
            raise ValueError("`beta` belongs to trades and mart only")
        return self


class Balance(Settings):
    """BaSS as the model's fixed first layer."""

    tau: Tau = math.e
    threat_model: Literal["input", "after_balancing"] = "input"
    """Attack through the layer, or perturb the balanced image as the BaSS paper does."""


class Train(Settings):
    epochs: Count = 30
    batch_size: Annotated[Count, Field(ge=2)] = 128
    """Images per optimiser step."""
    accumulate: Count = 1
    """Split each batch into this many passes, to fit a GPU's memory."""
    optimizer: Literal["sgd", "adamw"] = "sgd"
    lr: Positive = 0.1
    momentum: Annotated[Probability, Field(lt=1)] = 0.9
    """SGD's momentum, or AdamW's first beta."""
    weight_decay: NonNegative = 5e-4
    schedule: Literal["cosine", "step", "constant"] = "cosine"
    milestones: tuple[Count, ...] = ()
    """The epochs after which a step schedule divides the learning rate by 10."""
    warmup_epochs: NonNegative = 0.0
    """The learning rate rises linearly over this many epochs."""
    label_smoothing: Probability = 0.0
    consistency: NonNegative = 0.0
    """The weight of the Jensen-Shannon loss over a clean and two augmented views. 0 is off."""
    dropblock: Annotated[Probability, Field(gt=0)] = 1.0
    """DropBlock's keep probability in the last two groups. 1 is off."""
    flip: bool = True
    crop: bool = True
    """Pad and crop for images up to 64 px, a random resized crop for larger ones."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    adversarial: Adversarial | None = None
    balance: Balance | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.schedule == "step" and not self.milestones:
            raise ValueError("`schedule: step` needs `milestones`")
        if self.batch_size < 2 * self.accumulate:
            raise ValueError("`accumulate` should leave at least 2 images of `batch_size` in each pass")
        return self
