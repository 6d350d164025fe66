"""The recipes among which `custom`, `custom_large`, `phone` and `lesions` choose, by data size.

docs/recipe.md and docs/severity.md give the reasons. A recipe never changes a setting that the user
gave, and does not apply to another network.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

Settings = Mapping[str, Any]  # By their dotted names.

# The settings of `custom` itself, a linear probe. Its recipes can change only these.
LINEAR_PROBE = {
    "augment.rotation": 20.0,
    "model.backbone": "dinov2_base",
    "model.head": "linear",
    "train.freeze_backbone": True,
    "train.tuned_blocks": 0,
    "train.views": 1,
    "train.batch_size": 16,
    "train.epochs": 20,
    "train.optimizer": "adamw",
    "train.learning_rate": 1e-3,
    "train.backbone_rate": 1.0,
    "train.weight_decay": 1.0,
    "train.warmup_epochs": 0.0,
    "train.keep": "best",
    "train.checkpoint_every": 5000,
    "train.log_every": 1000,
}
# The same for `lesions`.
DECODER = {
    "data.image_size": 512,
    "augment.crop": 1.0,
    "augment.zoom": 0.2,
    "augment.rotation": 180.0,
    "augment.window": 0.5,
    "augment.on_lesions": 0.0,
    "augment.colour": 0.0,
    "model.backbone": "mobilenetv2",
    "model.head": "lesions",
    "model.pretrained": True,
    "train.freeze_backbone": False,
    "train.tuned_blocks": 0,
    "train.batch_size": 8,
    "train.epochs": 32,
    "train.optimizer": "adamw",
    "train.learning_rate": 3e-3,
    "train.backbone_rate": 0.3,
    "train.weight_decay": 0.01,
    "train.warmup_epochs": 0.5,
    "train.keep": "best",
    "train.validate_every": 1,
}
# These say what the network is, and which part of it learns.
NETWORK = ("model.backbone", "model.head", "train.freeze_backbone", "train.tuned_blocks")
# These can change the chosen backbone, most of them through the number of photos.
DECIDING = (
    *("data.name", "data.path", "data.rename", "data.include", "data.exclude"),
    *("model.weights", "model.start_from", "train.recipes"),
)
WARM_UP = 0.1  # The share of a run in which the learning rate rises.
VALIDATIONS = 8  # A run whose validation takes long has about this many.


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The changes to a family's `base` that suit data of some size."""

    description: str
    settings: Settings
    epochs: int
    least_steps: int  # Few photos get more epochs, so that a run has about this many steps.
    keep: str = "last"


ATTENTION = Recipe(
    "attention pooling on a frozen backbone",
    {"model.head": "attention", "train.learning_rate": 3e-4, "train.weight_decay": 0.05},
    epochs=8,
    least_steps=200,
)
FINE_TUNING = Recipe(
    "fine-tuning a small network",
    {
        "augment.rotation": 180.0,
        "train.tuned_blocks": 12,
        "train.views": 2,
        "train.batch_size": 32,
        "train.optimizer": "muon",
        "train.learning_rate": 0.01,
        "train.backbone_rate": 0.1,
        "train.weight_decay": 0.05,
        "train.checkpoint_every": 200,
        "train.log_every": 100,
    },
    epochs=4,
    least_steps=500,
)
LONGER_FINE_TUNING = Recipe(
    "fine-tuning a convolutional network",
    {**FINE_TUNING.settings, "train.tuned_blocks": 11, "train.views": 4},
    epochs=8,
    least_steps=1000,
)
EVERY_LAYER = Recipe(
    "fine-tuning every layer of a small network",
    {
        **FINE_TUNING.settings,
        "train.freeze_backbone": False,
        "train.tuned_blocks": 0,
        "train.views": 1,
    },
    epochs=4,
    least_steps=600,
)
LAST_BLOCKS = Recipe(
    "fine-tuning the last two blocks",
    {
        "train.tuned_blocks": 2,
        "train.backbone_rate": 0.1,
        "train.weight_decay": 0.05,
        "train.checkpoint_every": 200,
        "train.log_every": 50,
    },
    epochs=3,
    least_steps=100,
    keep="best",
)
FROZEN_TRANSFORMER = Recipe(
    "a decoder on a frozen backbone",
    {"train.freeze_backbone": True, "train.backbone_rate": 1.0, "train.weight_decay": 0.05},
    epochs=32,
    least_steps=800,
)
SMALL_WINDOWS = Recipe(
    "a decoder, and fine-tuning, on small windows",
    {
        "augment.window": 0.375,
        "augment.on_lesions": 0.5,
        "augment.colour": 0.1,
        "train.optimizer": "muon",
        "train.learning_rate": 5e-3,
    },
    epochs=20,
    least_steps=600,
)
MOBILENET = "timm/mobilenetv4_conv_small.e2400_r224_in1k"
EFFICIENTNET = "timm/efficientnet_b0.ra_in1k"


@dataclasses.dataclass(frozen=True)
class Family:
    """The recipes among which one config chooses."""

    start: Settings  # The config's own settings. They stand if no recipe applies.
    recipes: Mapping[str, Recipe]  # By the backbones that they are made for.
    most_photos: Mapping[str, float]  # The first backbone that can take this many is chosen.
    base: Settings = dataclasses.field(default_factory=LINEAR_PROBE.copy)
    fixing: tuple[str, ...] = ()  # If the user gives one of these, the config's backbone stands.
    on_plain: str = ""  # Any backbone for photos on plain backgrounds, however many they are.


USUAL = Family(
    LINEAR_PROBE,
    dict.fromkeys(("dinov2_small", "dinov2_base", "dinov2_large"), ATTENTION)
    | {MOBILENET: FINE_TUNING},
    {"dinov2_base": 4000, "dinov2_small": 12000, MOBILENET: math.inf},
)
LARGE = Family(
    {**LINEAR_PROBE, **LAST_BLOCKS.settings}
    | {"model.backbone": "dinov2_large", "train.epochs": 3, "train.warmup_epochs": 0.3},
    {**USUAL.recipes, "dinov2_large": LAST_BLOCKS, EFFICIENTNET: LONGER_FINE_TUNING},
    {"dinov2_large": 4000, "dinov2_base": 12000, EFFICIENTNET: math.inf},
)
PHONE = Family(
    {**LINEAR_PROBE, **EVERY_LAYER.settings, "model.backbone": MOBILENET},
    {MOBILENET: EVERY_LAYER},
    {MOBILENET: math.inf},
)
LESIONS = Family(
    DECODER,
    dict.fromkeys(("dinov2_small", "dinov2_base", "dinov2_large"), FROZEN_TRANSFORMER)
    | {"mobilenetv2": SMALL_WINDOWS},
    {"dinov2_small": 200, "mobilenetv2": math.inf},
    base=DECODER,
    on_plain="mobilenetv2",
    fixing=(
        *("data.image_size", "model.pretrained", "train.optimizer", "train.backbone_rate"),
        *(name for name in DECODER if name.startswith("augment.") and name != "augment.window"),
    ),
)
FAMILIES = {"usual": USUAL, "large": LARGE, "phone": PHONE, "lesions": LESIONS}


def family(settings: Settings) -> Family:
    """Returns the family that these settings choose from."""
    return FAMILIES[settings["train.recipes"]]


def in_family(settings: Settings, name: str) -> dict[str, Any]:
    """Returns the settings with those that another family starts from, but for any given ones."""
    own = given(settings)
    return {**settings} | {
        key: value for key, value in FAMILIES[name].start.items() if key not in own
    }


def given(settings: Settings) -> set[str]:
    """Returns the settings that a recipe could change, but that the user has given."""
    changed = {name for name, value in family(settings).start.items() if settings[name] != value}
    return changed | set(settings["train.given"])


def choose(
    settings: Settings, photos: int, earlier: Settings, are_plain: bool = False
) -> dict[str, Any]:
    """Returns the settings of the recipe for this many photos, or none if it would not fit.

    `earlier` has the backbone and the head of the model that the run starts from, if any.
    """
    fixed = {**earlier, **{name: settings[name] for name in given(settings)}}
    backbone = {**settings, **fixed}["model.backbone"]
    if size_decides(settings):
        limits = family(settings).most_photos
        backbone = next(name for name, most in limits.items() if photos <= most)
        backbone = family(settings).on_plain if are_plain else backbone
    if not (recipe := family(settings).recipes.get(backbone)):
        return {}
    chosen = {**family(settings).base, **recipe.settings, "model.backbone": backbone}
    if any(fixed.get(name, chosen[name]) != chosen[name] for name in NETWORK):
        return {}
    if not settings["train.patience"]:  # Early stopping needs many epochs, and keeps the best.
        steps_per_epoch = max(photos / (chosen | fixed)["train.batch_size"], 2)
        epochs = max(recipe.epochs, round(recipe.least_steps / steps_per_epoch))
        chosen["train.epochs"] = max(epochs, math.floor(settings["train.warmup_epochs"]) + 1)
        chosen["train.keep"] = recipe.keep
        if "train.validate_every" in chosen and (chosen | fixed)["train.keep"] == "last":
            chosen["train.validate_every"] = max((chosen | fixed)["train.epochs"] // VALIDATIONS, 1)
    chosen["train.warmup_epochs"] = round(WARM_UP * (chosen | fixed)["train.epochs"], 1)
    return chosen | fixed | {"train.given": sorted(given(settings))}


def size_decides(settings: Settings) -> bool:
    """Returns whether the number of photos picks the backbone, as no setting names a network."""
    has_weights = settings["model.weights"] or settings["model.start_from"]
    return not (has_weights or given(settings) & {*NETWORK, *family(settings).fixing})


def sizes(settings: Settings) -> str:
    """Returns the numbers of photos for which these settings' backbone is chosen, in words."""
    limits = family(settings).most_photos
    most = limits[settings["model.backbone"]]
    least = max(limit for limit in (0, *limits.values()) if limit < most)
    bounds = [f"more than {least:,}"] * bool(least) + [f"up to {most:,}"] * (most < math.inf)
    plain = ", or plain backgrounds" * (settings["model.backbone"] == family(settings).on_plain)
    return f"{' and '.join(bounds) or 'any number of'} photos{plain}"


def resume(settings: Settings, stored: Settings) -> dict[str, Any]:
    """Returns the settings that a run's recipe chose when it began, but for those given now."""
    differing = {name for name in given(settings) if settings[name] != stored.get(name)}
    is_same_family = stored.get("train.recipes", "usual") == settings["train.recipes"]
    if not (stored.get("train.choose_recipe") and is_same_family) or differing & set(NETWORK):
        return {"train.choose_recipe": False}
    own = differing | set(stored["train.given"])
    chosen = {name: stored[name] for name in family(settings).start if name not in own}
    return chosen | {"train.given": sorted(own)}
