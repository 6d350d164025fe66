"""The published weights of the backbones, pinned so that an upload cannot change a result.

`timm_weights.csv` has a row for each of timm's files. A model's first row is its default, and a row
without a commit is not pinned. Saved models rely on each row's normalisation: never change one.
"""

import csv
import dataclasses
from collections.abc import Mapping
from pathlib import Path

from cdnet.models.backbones.base import BackboneSpec, Weights

# Each has the channels' means and their standard deviations, for pixels on a scale of 0 to 1.
NORMALISATIONS = {
    "imagenet": (BackboneSpec.mean, BackboneSpec.std),
    "inception": ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
    "clip": ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
}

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


def from_timm(models: Mapping[str, BackboneSpec]) -> dict[str, BackboneSpec]:
    """Returns timm's models with each of their weights, by the names of the repositories."""
    table, specs = Path(__file__).with_name("timm_weights.csv").read_text("utf-8"), {}
    for row in csv.DictReader(table.splitlines()):
        name, (mean, std) = f"timm/{row['model']}.{row['tag']}", NORMALISATIONS[row["pixels"]]
        weights = (
            Weights(name, row["commit"], row["sha256"], row["licence"])
            if row["commit"]
            else Weights.unpinned(name, row["licence"])
        )
        specs[name] = dataclasses.replace(models[row["model"]], weights=weights, mean=mean, std=std)
    return specs
