"""The model and how it is trained."""

import math
import os
import re
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from raysearch.spec.adaptation import Adaptation, adaptation_for
from raysearch.spec.augment import Tau
from raysearch.spec.values import (
    FUNCTION,
    Count,
    NonNegative,
    Number,
    Positive,
    Probability,
    Settings,
    as_list,
    number_if_possible,
    read_number,
)

BUILT_IN_MODELS = (
    "small",
    "fast",
    "fast-wide",
    "resnet18",
    "resnet50",
    "resnet200",
    "densenet",
    "resnext29",
    "shake-shake-112",
)
WIDE_RESNET = re.compile(r"wrn-(\d{1,3})-([1-9]\d?)")


HUB = "hf-hub:"
"""timm's prefix for a model on the Hugging Face Hub."""
LOCAL_DIR = "local-dir:"
"""timm's prefix for a model in a folder."""

MODEL_FILES = (".pt2", ".onnx")
"""The endings of files that hold a whole model."""

BUILT_IN_LOSSES = ("cross_entropy",)
MODEL_SOURCES = ("name", "timm", "torchvision", "transformers", "library", "function", "file")
"""The keys of a model that say which network it is. Exactly one is given."""
HEAD_IMAGES = 20_000
"""`head: fitted` uses at most this many. Any first part of the training split has every class's share."""


def _is_built_in(name: str) -> bool:
    if wide_resnet := WIDE_RESNET.fullmatch(name):
        depth = int(wide_resnet[1])
        return depth >= 10 and depth % 6 == 4
    return name in BUILT_IN_MODELS


def _per_channel(values: tuple[float, ...]) -> tuple[float, ...]:
    if len(values) not in (1, 3):
        raise ValueError("should be one number, or three: red, green and blue")
    if not all(0 <= value <= 1 for value in values):
        raise ValueError("should be for pixels from 0 to 1; divide grey levels by 255")
    return values


Channels = Annotated[tuple[Number, ...], BeforeValidator(as_list), AfterValidator(_per_channel)]


def _read_input_size(value: Any) -> Any:
    size = value if value == "auto" else number_if_possible(value)
    if size != "auto" and size not in INPUT_SIZES:
        raise ValueError(f"should be auto, or from {INPUT_SIZES[0]} to {INPUT_SIZES[-1]:,} pixels")
    return size


INPUT_SIZES = range(8, 2049)
InputSize = Annotated[int | Literal["auto"], BeforeValidator(_read_input_size)]


class RetinaNet(Settings):
    """The detector that is built on a `timm` backbone. Defaults from Lin et al., Focal Loss."""

    channels: Annotated[Count, Field(ge=16, le=1024, multiple_of=8)] = 256
    """The width of the feature pyramid and of both heads. 64 is several times faster on a CPU."""
    focal_alpha: Probability = 0.25
    """The weight of objects in the focal loss. The background has the rest."""
    focal_gamma: Annotated[NonNegative, Field(le=10)] = 2.0
    """How strongly easy anchors are discounted. The Patch Gaussian paper has 1.5."""
    smallest_anchor: Annotated[Positive, Field(ge=4, le=256)] | None = None
    """In pixels after the resize. By default a sixteenth of the longer side, from 16 to 32."""


class Model(Settings):
    """One architecture. A string is a built-in name, `module:function`, a `.pt2` or a prefixed timm name."""

    name: str | None = None
    timm: str | None = None
    torchvision: str | None = None
    transformers: str | None = None
    """A name on the Hugging Face Hub, or a folder that `save_pretrained` wrote."""
    library: str | None = None
    """`SOURCE:NAME`, for any further source of models that `raysearch.models.sources` lists."""
    function: str | None = None
    """`module:function`, called as `function(num_classes)`."""
    file: str | None = None
    """An exported `.pt2` or `.onnx`. Only references can be files."""
    pretrained: bool = False
    """Start from its published weights. With `transformers` this is the default."""
    trained: bool = False
    """The `function` returns a network that is trained already, so the default rate is for fine-tuning."""
    input_size: InputSize | None = None
    """The model resizes the shorter side to this. `auto` rounds the data's size up to whole patches."""
    weights: Annotated[str, Field(min_length=1)] | None = None
    """A `.pth`, `.pt` or `.safetensors` file with this network's state dict."""
    mean: Channels | None = None
    """With `std`: the network takes (pixels − mean) / std, for pixels from 0 to 1."""
    std: Channels | None = None
    bgr: bool | None = None
    """Whether the network takes blue first. By default its image processor or its metadata says."""
    trusted: bool = False
    """Load a `.pt2` even if that runs code which it holds."""
    retinanet: RetinaNet = RetinaNet()
    """With `task: detection` and `timm`."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if isinstance(value, dict) and value.get("transformers"):
            return {"pretrained": True, **value}
        if not isinstance(value, str):
            return value
        if value.startswith((HUB, LOCAL_DIR)):
            return {"timm": value, "pretrained": True}
        if value.endswith(MODEL_FILES):
            return {"file": value}
        if ":" in value:
            return {"function": value}
        return {"name": value}

    @model_validator(mode="after")
    def _one_known_source(self) -> Self:
        if len([key for key in MODEL_SOURCES if getattr(self, key)]) != 1:
            raise ValueError(
                "should give exactly one of name, timm, torchvision, transformers, function and file"
            )
        if self.pretrained and not self.is_from_library:
            raise ValueError("only timm, torchvision and transformers models can be pretrained")
        if self.trained and not self.function:
            raise ValueError("`trained` is for a function; other models take `pretrained` or `weights`")
        if self.function and not FUNCTION.fullmatch(self.function):
            raise ValueError("should be module:function")
        if self.file and self.weights:
            raise ValueError("an exported model holds its own weights; remove `weights`")
        if (self.mean is None) != (self.std is None):
            raise ValueError("`mean` and `std` should be given together")
        if self.std and not all(self.std):
            raise ValueError("`std` should be above 0")
        if self.name and not _is_built_in(self.name):
            raise ValueError(
                f"should be {', '.join(BUILT_IN_MODELS)}, wrn-D-K with D = 10, 16, 22, …, "
                "{timm: NAME}, {torchvision: NAME} or module:function"
            )
        return self

    def __str__(self) -> str:
        return next(str(source) for key in MODEL_SOURCES if (source := getattr(self, key)))

    @property
    def is_from_library(self) -> bool:
        return bool(self.timm or self.torchvision or self.transformers or self.library)

    @property
    def folder(self) -> str | None:
        """That of a `transformers` model which is not on the Hub. Loading a spec makes it absolute."""
        return self.transformers if self.transformers and os.path.isabs(self.transformers) else None

    @property
    def path(self) -> str | None:
        """The file that its weights come from."""
        return self.weights or self.file

    @property
    def is_onnx(self) -> bool:
        return str(self.file).lower().endswith(".onnx")

    def with_path(self, path: str) -> Self:
        key = "file" if self.file else "weights"
        return self.model_copy(update={key: path})

    @property
    def reads_own_files(self) -> bool:
        """Whether building it may read files that the run does not keep."""
        return bool(self.function or self.folder) or str(self.timm).startswith(LOCAL_DIR)

    @property
    def is_on_hub(self) -> bool:
        """Even its architecture is then a download."""
        return str(self.timm).startswith(HUB) or bool(self.transformers and not self.folder)

    @property
    def is_trained(self) -> bool:
        """Whether training starts from trained weights, and so is fine-tuning."""
        return bool(self.weights or self.pretrained or self.trained)

    @property
    def label(self) -> str:
        """For tables, without folders."""
        name = str(self).rpartition("/")[2]
        if self.folder:
            name = "/".join(PurePath(self.folder).parts[-2:])
        if self.weights:
            return f"{name}, {PurePath(self.weights).name}"
        return name

    def without_paths(self, weights_digest: str | None, folder_digest: str | None = None) -> Self:
        """As ids see it, wherever its files lie."""
        timm = self.timm
        if timm and self.reads_own_files:
            timm = LOCAL_DIR + PurePath(timm).name
        transformers = self.transformers
        if self.folder:
            transformers = folder_digest or PurePath(self.folder).name
        sources = {"timm": timm, "transformers": transformers, "weights": weights_digest}
        return self.model_copy(update=sources | {"trained": False})  # It acts only through `train.lr`.


DEFAULT_MODEL = Model(name="small")


def names_files(model: Any) -> bool:
    """Whether a model, as it is written in a spec, names a file or a folder."""
    if isinstance(model, dict):
        return bool(model.get("file") or model.get("weights")) or str(model.get("timm")).startswith(LOCAL_DIR)
    return isinstance(model, str) and (model.endswith(MODEL_FILES) or model.startswith(LOCAL_DIR))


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


def _share_of_training(share: float) -> float:
    if not 0 <= share <= 1:
        raise ValueError("should be from 0 to 100%, such as 75%")
    return share


def _known_loss(loss: str) -> str:
    if loss not in BUILT_IN_LOSSES and not FUNCTION.fullmatch(loss):
        raise ValueError(f"should be {', '.join(BUILT_IN_LOSSES)} or module:function")
    return loss


def _known_freeze(freeze: str) -> str:
    return adaptation_for(freeze, is_trained=True).freeze


class Train(Settings):
    """The recipe: how a model is trained, apart from its augmentations."""

    epochs: Count = 30
    batch_size: Annotated[Count, Field(ge=2)] = 128
    """Images per optimiser step."""
    accumulate: Count = 1
    """Split each batch into this many passes, to fit a GPU's memory."""
    devices: Annotated[Count, Field(le=1024)] = 1
    """Share each batch among this many GPUs, or CPU processes where there are none."""
    optimizer: Literal["sgd", "adamw", "muon"] = "sgd"
    lr: Positive = 0.1
    """By default one that suits the optimiser and the model: lower for fine-tuning than from scratch."""
    momentum: Annotated[Probability, Field(lt=1)] = 0.9
    """SGD's and Muon's momentum, or AdamW's first beta."""
    weight_decay: NonNegative = 5e-4
    schedule: Literal["cosine", "step", "constant", "linear"] = "cosine"
    milestones: tuple[Count, ...] = ()
    """The epochs after which a step schedule divides the learning rate by 10."""
    warmup_epochs: NonNegative = 0.0
    """The learning rate rises linearly over this many epochs."""
    loss: Annotated[str, AfterValidator(_known_loss)] = "cross_entropy"
    """A built-in loss, or your own `module:function`, which is called as `function(logits, labels)`."""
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
    head: Literal["random", "fitted"] = "random"
    """`fitted` starts the last layer as a logistic regression on the features of the untrained network."""
    augment_from: Annotated[float, BeforeValidator(read_number), AfterValidator(_share_of_training)] = 0.0
    """The `augment` steps begin at this share of the optimiser's steps, rounded down."""
    freeze: Annotated[str, AfterValidator(_known_freeze)] = "none"
    """`backbone` fits only the last layer, with no epochs. `batch_norm` keeps those layers' statistics."""
    feature_loss: NonNegative = 0.0
    """The weight of a loss that holds an image's features near those that it had at the start. 0 is off."""
    views: Annotated[Count, Field(le=100)] = 1
    """With a frozen backbone: how many augmented copies of each image the last layer also learns from."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.schedule == "step" and not self.milestones:
            raise ValueError("`schedule: step` needs `milestones`")
        if self.own_loss and self.label_smoothing:
            raise ValueError("`label_smoothing` is not passed to your own `loss`; smooth the labels there")
        if self.batch_size < 2 * self.accumulate:
            raise ValueError("`accumulate` should leave at least 2 images of `batch_size` in each pass")
        if self.batch_size % self.devices or self.pass_size < 2:
            raise ValueError("`devices` should divide `batch_size`, and leave at least 2 images in each pass")
        return self

    def adaptation(self, model: Model) -> Adaptation:
        return adaptation_for(self.freeze, is_trained=model.is_trained)

    def in_effect(self, model: Model) -> "Train":
        """Without the settings that do nothing here, so that they tell no two trials apart."""
        settings = self.adaptation(model).settings
        if settings is None:
            return self.model_copy(update={"views": 1})
        kept = {name: getattr(self, name) for name in settings}
        return Train(**{"epochs": 1, "flip": False, "crop": False, **kept})

    @property
    def starts_from_probe(self) -> bool:
        """Whether `head: fitted` is the probe's own head, as it is wherever the features are to be kept."""
        return self.feature_loss > 0 or self.freeze != "none"

    @property
    def own_loss(self) -> str | None:
        """The user's `module:function`, unless the loss is a built-in one."""
        return None if self.loss in BUILT_IN_LOSSES else self.loss

    @property
    def pass_size(self) -> int:
        """The images that one device puts through the network at once."""
        return self.batch_size // (self.accumulate * self.devices)
