"""The backbones, by the names that `model.backbone` takes. Each family has a file."""

import difflib
from collections.abc import Callable

from cdnet.models.backbones import (
    convnext,
    densenet,
    efficientnet,
    mobilenet,
    published,
    resnet,
    vgg,
    vit,
)
from cdnet.models.backbones.base import BackboneSpec
from cdnet.models.backbones.dinov2 import dinov2
from cdnet.models.backbones.rivals import RIVALS
from cdnet.models.backbones.small_cnn import small_cnn
from cdnet.runtime.errors import UserError

# Each family's table has its models by timm's names, without weights. The first is a small one.
FAMILIES: dict[str, dict[str, BackboneSpec]] = {
    "ResNet": resnet.MODELS,
    "DenseNet": densenet.MODELS,
    "EfficientNet": efficientnet.MODELS,
    "MobileNetV2": mobilenet.V2_MODELS,
    "MobileNetV4": mobilenet.V4_MODELS,
    "ConvNeXt": convnext.MODELS,
    "ViT": vit.MODELS,
    "VGG": vgg.MODELS,
}
# Those models with each of their weights, by names such as "timm/resnet18.a1_in1k".
TIMM = published.from_timm({n: spec for table in FAMILIES.values() for n, spec in table.items()})

BACKBONES: dict[str, BackboneSpec] = {
    "densenet121": TIMM["timm/densenet121.ra_in1k"],
    "resnet50": TIMM["timm/resnet50.a1_in1k"],
    "seresnet50": TIMM["timm/seresnet50.a1_in1k"],
    "mobilenetv2": TIMM["timm/mobilenetv2_100.ra_in1k"],
    "vgg16": TIMM["timm/vgg16.tv_in1k"],
    "dinov2_small": dinov2(published.DINOV2_SMALL, width=384, depth=12),
    "dinov2_base": dinov2(published.DINOV2_BASE, width=768, depth=12),
    "dinov2_large": dinov2(published.DINOV2_LARGE, width=1024, depth=24),
    "small_cnn": small_cnn(),
    **RIVALS,
}


def named(name: str) -> BackboneSpec:
    """Returns the backbone that the user named."""
    return (TIMM | BACKBONES)[full_name(name)]


def full_name(name: str) -> str:
    """Returns the name as runs and models store it: one of timm's gets its tag, if it has none."""
    if name in BACKBONES or name in TIMM:
        return name
    model, _, tag = name.partition(".")
    if (tagged := _with_tags(model)) and not tag:
        return tagged[0]
    if tagged:
        raise UserError(f"cdnet has no weights '{tag}' for {model}. Choose from: {_list(tagged)}.")
    known = {each.partition(".")[0].removeprefix("timm/"): each for each in reversed(TIMM)}
    known |= {each: each for each in BACKBONES if each not in known}
    near = difflib.get_close_matches(model.lower().rpartition("/")[2], known, n=3)
    hint = f" The nearest: {_list([known[each].partition('.')[0] for each in near])}."
    raise UserError(f"There is no backbone '{name}'.{hint * bool(near)} Choose from: {choices()}.")


def choices(is_wanted: Callable[[BackboneSpec], bool] = lambda _: True) -> str:
    """Returns the names and the families of the backbones that pass a test, for a message."""
    names = [name for name, spec in BACKBONES.items() if is_wanted(spec)]
    families = [
        f"{family} (such as timm/{next(iter(table))})"
        for family, table in FAMILIES.items()
        if all(map(is_wanted, table.values()))
    ]
    return _list(names) + f"; or timm/NAME in the families {_list(families)}" * bool(families)


def check_normalisation_is_known(name: str) -> None:
    """Refuses a name that does not say how to normalise the pixels for the user's own weights."""
    tagged = _with_tags(name)
    if len({(TIMM[each].mean, TIMM[each].std) for each in tagged}) > 1:
        raise UserError(
            f"The weights of {name} differ in how they normalise pixels, so model.backbone must "
            f"have the tag of those in model.weights. Choose from: {_list(tagged)}."
        )


def _with_tags(model: str) -> list[str]:
    """Returns the full names of one of timm's models. The first is that of its default weights."""
    return [name for name in TIMM if name.startswith(f"{model}.")]


def _list(names: list[str]) -> str:
    return ", ".join(names)
