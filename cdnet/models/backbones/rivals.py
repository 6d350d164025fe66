"""The networks that Table 7 of Zuo et al. compares with, other than SEResNet50."""

from cdnet.models.backbones.base import BackboneSpec, Weights
from cdnet.models.backbones.coatnet import coatnet
from cdnet.models.backbones.inception_resnet import inception_resnet_v2
from cdnet.models.backbones.patchconvnet import patchconvnet_s60
from cdnet.models.backbones.resmlp import resmlp_s12
from cdnet.models.backbones.van import van_b0

INCEPTION_RESNET_V2 = Weights(
    "timm/inception_resnet_v2.tf_in1k",
    revision="836b07d7d599da247de92f148c7a07fda18afced",
    sha256="dbea26b13a5fc8351919fed6a94222c0577ce324b2765fd081a798f837ca9d72",
    licence="Apache-2.0",
)
COATNET_NANO = Weights(
    "timm/coatnet_nano_rw_224.sw_in1k",
    revision="89fb9ccadc876a973c6ff954b089eb6723174c7a",
    sha256="555f9ea6286c8c2aed425a96fd6f2b00308e3974e318b6daf3918e81c1838a6e",
    licence="Apache-2.0",
)
RESMLP_S12 = Weights.unpinned("timm/resmlp_12_224.fb_in1k", licence="Apache-2.0")

RIVALS: dict[str, BackboneSpec] = {
    "inception_resnet_v2": inception_resnet_v2(INCEPTION_RESNET_V2),
    "coatnet": coatnet(COATNET_NANO),
    "resmlp_s12": resmlp_s12(RESMLP_S12),
    # The authors of these two publish their weights as pickles, which cdnet never reads.
    "van_b0": van_b0(),
    "patchconvnet_s60": patchconvnet_s60(),
}
