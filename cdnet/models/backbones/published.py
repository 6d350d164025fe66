"""The published weights of each backbone, pinned so that an upload cannot change a result."""

from cdnet.models.backbones.base import Weights

DENSENET121 = Weights(
    "timm/densenet121.ra_in1k",
    revision="92007b6200e0b4a4fe68cb4e3947022a928aaaae",
    sha256="eae900d8ae5b3716efa7f443fcc692aeb5a7f01f72581835c03c8c495f9eda10",
    licence="Apache-2.0",
)
RESNET50 = Weights(
    "timm/resnet50.a1_in1k",
    revision="767268603ca0cb0bfe326fa87277f19c419566ef",
    sha256="773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
    licence="Apache-2.0",
)
MOBILENETV2 = Weights(
    "timm/mobilenetv2_100.ra_in1k",
    revision="5afa12513b048c79b9147a5d210e9bdc50035481",
    sha256="55ea4fb3a96010b933710ebf44fc965b070d5cd054d3f35e44f2d1320b4a714e",
    licence="Apache-2.0",
)
VGG16 = Weights(
    "timm/vgg16.tv_in1k",
    revision="b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
    sha256="57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
    licence="BSD-3-Clause",
)
DINOV2_SMALL = Weights(
    "facebook/dinov2-small",
    revision="ed25f3a31f01632728cabb09d1542f84ab7b0056",
    sha256="ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    licence="Apache-2.0",
)
DINOV2_BASE = Weights(
    "facebook/dinov2-base",
    revision="f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    sha256="d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841",
    licence="Apache-2.0",
)
DINOV2_LARGE = Weights(
    "facebook/dinov2-large",
    revision="47b73eefe95e8d44ec3623f8890bd894b6ea2d6c",
    sha256="399fba97a95f22c36834418bc69373364a99af3a1153da1c0fb31db567c92e23",
    licence="Apache-2.0",
)
