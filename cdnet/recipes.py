"""The recipes among which `custom` chooses, by the number of photos. docs/recipe.md says why.

A recipe never changes a setting that the user gave, and does not apply to another network.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

Settings = Mapping[str, Any]  # By their dotted names.

# The settings of `custom` itself, a linear probe. They stand if no recipe applies.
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
# These say what the network is, and which part of it learns.
NETWORK = ("model.backbone", "model.head", "train.freeze_backbone", "train.tuned_blocks")
WARM_UP = 0.1  # The share of a run in which the learning rate rises.


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The changes to `LINEAR_PROBE` that suit data of some size."""

    description: str
    # Each backbone serves for up to this many photos, or for any number if the user names it.
    backbones: Mapping[str, float]
    settings: Settings
    epochs: int
    least_steps: int  # Few photos get more epochs, so that a run has about this many steps.


ATTENTION = Recipe(
    "attention pooling on a frozen backbone",
    {"dinov2_base": 4000, "dinov2_small": 12000, "dinov2_large": 0},
    {"model.head": "attention", "train.learning_rate": 3e-4, "train.weight_decay": 0.05},
    epochs=8,
    least_steps=200,
)
FINE_TUNING = Recipe(
    "fine-tuning a small network",
    {"timm/mobilenetv4_conv_small.e2400_r224_in1k": math.inf},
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
RECIPES = {backbone: recipe for recipe in (ATTENTION, FINE_TUNING) for backbone in recipe.backbones}


def given(settings: Settings) -> set[str]:
    """Returns the settings that a recipe could change, but that the user has given."""
    changed = {name for name, value in LINEAR_PROBE.items() if settings[name] != value}
    changed |= set(settings["train.given"])
    if settings["model.weights"]:
        changed.add("model.backbone")
    return changed | {"train.keep"} if settings["train.patience"] else changed


def choose(settings: Settings, photos: int, earlier: Settings) -> dict[str, Any]:
    """Returns the overrides that apply the recipe for this many photos, if one fits the settings.

    `earlier` has the backbone and the head of the model that the run starts from, if any.
    """
    kept = given(settings)
    fixed = {**earlier, **{name: settings[name] for name in kept}}
    by_size = next(name for name, recipe in RECIPES.items() if photos <= recipe.backbones[name])
    backbone = fixed.get("model.backbone", by_size)
    if not (recipe := RECIPES.get(backbone)):
        return {}
    chosen = {**LINEAR_PROBE, **recipe.settings, "model.backbone": backbone, "train.keep": "last"}
    if any(fixed.get(name, chosen[name]) != chosen[name] for name in NETWORK):
        return {}
    steps_per_epoch = max(photos / (chosen | fixed)["train.batch_size"], 2)
    chosen["train.epochs"] = max(
        recipe.epochs,
        round(recipe.least_steps / steps_per_epoch),
        math.floor(settings["train.warmup_epochs"]) + 1,
    )
    chosen["train.warmup_epochs"] = round(WARM_UP * (chosen | fixed)["train.epochs"], 1)
    return chosen | fixed | {"train.given": sorted(kept)}


def reason(backbone: str) -> str:
    """Returns the numbers of photos for which this backbone is chosen, in words."""
    limits = [recipe.backbones[name] for name, recipe in RECIPES.items()]
    most = RECIPES[backbone].backbones[backbone]
    least = max(limit for limit in (0, *limits) if limit < most)
    bounds = [f"more than {least:,}"] * bool(least) + [f"up to {most:,}"] * (most < math.inf)
    return f"{' and '.join(bounds)} photos"


def resume(settings: Settings, stored: Settings) -> dict[str, Any]:
    """Returns the overrides that give a run the values that its recipe chose when it began."""
    if not stored.get("train.choose_recipe"):
        return {"train.choose_recipe": False}
    kept = given(settings) | set(stored["train.given"])
    chosen = {name: stored[name] for name in LINEAR_PROBE if name not in kept}
    return chosen | {"train.given": sorted(kept)}
