"""Small models with random weights, saved as their libraries publish them, and photographs to give them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

SIDE = 32
CLASSES = ("tench", "goldfish")
"""ImageNet's first two, which is not their alphabetical order."""
SQUARE = {"height": SIDE, "width": SIDE}
LAYERS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
VIT = LAYERS | {"image_size": SIDE, "patch_size": 8}
STAGES = {"hidden_sizes": [8, 8], "depths": [1, 1]}
TIMM = {"input_size": (3, SIDE, SIDE), "mean": (0.5, 0.4, 0.3), "std": (0.2, 0.3, 0.4), "crop_pct": 0.8}
RESIZE_AND_CROP = {"size": {"shortest_edge": 37}, "crop_size": SQUARE}
SQUASH_AND_CROP = {"size": {"height": 40, "width": 40}, "crop_size": SQUARE, "do_center_crop": True}

TRANSFORMERS = {
    "ViTForImageClassification": (VIT, "ViT", {"size": SQUARE}),
    "DeiTForImageClassificationWithTeacher": (VIT, "DeiT", SQUASH_AND_CROP),
    "BeitForImageClassification": (VIT, "Beit", {"size": SQUARE, "do_center_crop": False}),
    "Dinov2ForImageClassification": (VIT, "Bit", RESIZE_AND_CROP),
    "SiglipForImageClassification": (
        {"vision_config": VIT, "text_config": LAYERS},
        "Siglip",
        {"size": SQUARE},
    ),
    "CLIPForImageClassification": ({"vision_config": VIT, "text_config": LAYERS}, "CLIP", RESIZE_AND_CROP),
    "ConvNextForImageClassification": (
        STAGES | {"num_stages": 2},
        "ConvNext",
        {"size": {"shortest_edge": SIDE}, "crop_pct": 0.75},
    ),
    "ResNetForImageClassification": (
        STAGES | {"embedding_size": 8},
        "ConvNext",
        {"size": {"shortest_edge": SIDE}},
    ),
    "MobileViTForImageClassification": (
        {"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 7, "num_attention_heads": 2},
        "MobileViT",
        RESIZE_AND_CROP,
    ),
    "MobileNetV2ForImageClassification": ({"depth_multiplier": 0.25}, "MobileNetV2", RESIZE_AND_CROP),
    "EfficientNetForImageClassification": (
        {"width_coefficient": 0.25, "depth_coefficient": 0.1, "hidden_dim": 320},
        "EfficientNet",
        {"size": SQUARE},
    ),
    "PoolFormerForImageClassification": (
        {"hidden_sizes": [8] * 4, "depths": [1] * 4},
        "PoolFormer",
        {"size": {"shortest_edge": SIDE}, "crop_size": SQUARE},
    ),
    "TimmWrapperForImageClassification": (
        {"architecture": "test_resnet", "pretrained_cfg": TIMM},
        "TimmWrapper",
        {"architecture": "test_resnet", "pretrained_cfg": TIMM},
    ),
}
"""By class: the settings of its configuration, its image processor, and that one's settings."""


@dataclass(frozen=True)
class Published:
    settings: dict
    """As under `model`."""
    side: int
    logits: Callable
    """Of Pillow's images, through the library's own preprocessing."""


def put_photographs(folder, random, count=6, scale=1):
    """Wide and tall ones, each with a few patches of colour and some grain."""
    for number in range(count):
        size = [(91, 56), (50, 83)][number // 2 % 2]
        patches = Image.fromarray(random.integers(30, 226, (3, 3, 3), np.uint8))
        pixels = np.asarray(patches.resize((size[0] * scale, size[1] * scale), Image.Resampling.BICUBIC))
        pixels = (pixels + random.normal(0, 8, pixels.shape)).clip(0, 255).astype(np.uint8)
        file = Path(folder, CLASSES[number % 2], f"{number}.png")
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(file)


@torch.no_grad()
def _make_responsive(network, images):
    """Fresh statistics would let the signal die out, and zeroed layers would hide the images."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.weight.fill_(1)
            layer.bias.fill_(2)  # Mostly past the ReLU, so that depth does not magnify rounding.
        elif isinstance(layer, nn.Linear | nn.Conv2d):
            layer.reset_parameters()
    network.train()(images)
    return network.eval()


def _samples(prepare):
    random = np.random.default_rng(1)
    images = [
        Image.fromarray(random.integers(0, 256, (3, 3, 3), np.uint8)).resize((40, 40)) for _ in range(32)
    ]
    return torch.stack([prepare(image) for image in images])


def from_transformers(kind, folder, **processing):
    import transformers

    settings, processor_name, processor_settings = TRANSFORMERS[kind]
    network = getattr(transformers, kind)
    network = network(network.config_class(**settings, id2label=dict(enumerate(CLASSES))))
    getattr(transformers, f"{processor_name}ImageProcessor")(
        **processor_settings | processing
    ).save_pretrained(folder)
    network.config.save_pretrained(folder)
    processor = transformers.AutoImageProcessor.from_pretrained(folder)

    def prepare(image):
        return processor(image, return_tensors="pt").pixel_values[0]

    _make_responsive(network, _samples(prepare)).save_pretrained(folder)
    return Published(
        {"transformers": str(folder)},
        SIDE,
        lambda images: network(torch.stack([*map(prepare, images)])).logits,
    )


def from_timm(folder, **configuration):
    import timm
    from timm.models._hub import save_for_hf

    network = timm.create_model("test_resnet", num_classes=2, pretrained_cfg_overlay=TIMM | configuration)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    _make_responsive(network, _samples(prepare))
    save_for_hf(network, folder, model_config={"label_names": list(CLASSES)}, safe_serialization=True)
    settings = {"timm": f"local-dir:{folder}", "pretrained": True}
    return Published(settings, SIDE, lambda images: network(torch.stack([*map(prepare, images)])))


def from_torchvision(cached_squeezenet):
    from torchvision.models import SqueezeNet1_1_Weights

    prepare = SqueezeNet1_1_Weights.DEFAULT.transforms()
    settings = {"torchvision": "squeezenet1_1", "pretrained": True}
    return Published(settings, 224, lambda images: cached_squeezenet(torch.stack([*map(prepare, images)])))
