"""The papers' deeper networks: torchvision's blocks behind a stem that suits the images."""

from torch import nn

from raysearch.models.classifier import Shape
from raysearch.models.residual import assemble, conv, head, stem
from raysearch.spec.data import is_large


def bottleneck_resnet(
    shape: Shape, classes: int, depths: tuple[int, ...], cardinality: int = 1, width: int = 64
) -> nn.Module:
    """A ResNet or, with `cardinality` paths of `width` channels, a ResNeXt, of three or four groups."""
    from torchvision.models.resnet import Bottleneck, ResNet

    whole = ResNet(Bottleneck, [*depths, 1][:4], groups=cardinality, width_per_group=width)
    middle = [whole.layer1, whole.layer2, whole.layer3, whole.layer4][: len(depths)]
    return assemble(stem(shape, 64), middle, head(128 * 2 ** len(depths), classes))


def densenet(shape: Shape, classes: int) -> nn.Module:
    """DenseNet-BC with 100 layers and growth rate 12 (Huang et al., 2017), as in the AugMix paper."""
    from torchvision.models import DenseNet

    network = DenseNet(growth_rate=12, block_config=(16, 16, 16), num_init_features=24, num_classes=classes)
    if not is_large(*shape[1:]):
        network.features.conv0 = conv(shape[0], 24)
        del network.features.norm0, network.features.relu0, network.features.pool0
    else:
        network.features.conv0 = conv(shape[0], 24, 7, 2)
    assert isinstance(network, nn.Module)
    return network
