"""Table 7 of Zuo et al.: their network and six rivals, on the paper's recipe."""

from cdnet.config import mfa_paper
from cdnet.sweeps import Sweep

LINEAR = {"model.head": "linear"}
# These rivals have no published weights that cdnet can read. To start from a converted file, give
# its row "model.weights" in place of this. docs/rivals.md has the steps.
FROM_SCRATCH = {"model.pretrained": False}
ROWS = {
    "MFA": {"model.head": "mfa", "model.backbone": "densenet121"},
    "Inception-ResNetV2": LINEAR | {"model.backbone": "inception_resnet_v2"},
    "SEResNet50": LINEAR | {"model.backbone": "seresnet50"},
    "CoAtNet": LINEAR | {"model.backbone": "coatnet"},
    "VAN-B0": LINEAR | {"model.backbone": "van_b0"} | FROM_SCRATCH,
    "PatchConvNet": LINEAR | {"model.backbone": "patchconvnet_s60"} | FROM_SCRATCH,
    "ResMLP-S12": LINEAR | {"model.backbone": "resmlp_s12"},
}
# These are the paper's accuracy and F1 for each row.
PUBLISHED = {
    "pdr2018": [
        (0.8832, 0.882),
        (0.861, 0.8618),
        (0.8434, 0.847),
        (0.8473, 0.8481),
        (0.8299, 0.8348),
        (0.8445, 0.8468),
        (0.8536, 0.8569),
    ],
    "fgvc8": [
        (0.8995, 0.8924),
        (0.859, 0.861),
        (0.8657, 0.858),
        (0.8743, 0.8698),
        (0.8853, 0.8856),
        (0.8196, 0.81),
        (0.8535, 0.8476),
    ],
    "plantdoc": [
        (0.8975, 0.8913),
        (0.8915, 0.8898),
        (0.8136, 0.8344),
        (0.8475, 0.8661),
        (0.8441, 0.8619),
        (0.8627, 0.8753),
        (0.8678, 0.8653),
    ],
}


def get_config():
    return mfa_paper()


def get_sweep():
    return Sweep(ROWS, PUBLISHED)
