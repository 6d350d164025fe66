"""The backbones, by the names that `model.backbone` takes. Each family has a file."""

from cdnet.models.backbones import published
from cdnet.models.backbones.base import BackboneSpec
from cdnet.models.backbones.densenet import densenet
from cdnet.models.backbones.dinov2 import dinov2
from cdnet.models.backbones.mobilenet import mobilenet_v2
from cdnet.models.backbones.resnet import resnet
from cdnet.models.backbones.small_cnn import small_cnn
from cdnet.models.backbones.vgg import vgg

BACKBONES: dict[str, BackboneSpec] = {
    "densenet121": densenet(published.DENSENET121, layers_per_block=(6, 12, 24, 16)),
    "resnet50": resnet(published.RESNET50, blocks_per_layer=(3, 4, 6, 3)),
    "mobilenetv2": mobilenet_v2(published.MOBILENETV2),
    "vgg16": vgg(published.VGG16, convolutions_per_block=(2, 2, 3, 3, 3)),
    "dinov2_small": dinov2(published.DINOV2_SMALL, width=384, depth=12),
    "dinov2_base": dinov2(published.DINOV2_BASE, width=768, depth=12),
    "dinov2_large": dinov2(published.DINOV2_LARGE, width=1024, depth=24),
    "small_cnn": small_cnn(),
}
