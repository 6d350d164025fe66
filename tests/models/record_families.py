"""Record timm's tables and outputs for the `timm/NAME` backbones. It needs timm and torch."""

import csv
import json
import lzma
import zlib
from pathlib import Path

import numpy as np

TABLES = Path(__file__).with_name("timm_tables.json.xz")
OUTPUTS = Path(__file__).with_name("timm_families.npz")
ROWS = Path(__file__).parents[2] / "cdnet/models/backbones/timm_weights.csv"
# Together these have every kind of block. Those with a tag run on their published weights.
COMPARED = (
    "resnet18.a1_in1k",
    "seresnet50",
    "densenet161",
    "efficientnet_b0.ra_in1k",
    "tf_efficientnet_b0",
    "tf_efficientnetv2_s",
    "mobilenetv4_conv_small.e2400_r224_in1k",
    "mobilenetv4_conv_medium",
    "convnext_atto.d2_in1k",
    "convnext_tiny.in12k_ft_in1k",
    "convnextv2_atto",
    "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
    "vit_small_patch32_224",
)


def pixels(name):
    """Odd sides at some strides. ViT's grid grows along one side and shrinks along the other."""
    size = (256, 96) if "patch32" in name else (240, 80)
    return np.random.RandomState(0).randint(0, 256, (3, *size, 3), np.uint8)


def random_state(shapes):
    """A state dict with these shapes. It is too large to store, so both sides draw it."""

    def draw(name, shape):
        rng = np.random.RandomState(zlib.crc32(name.encode()))
        noise = rng.uniform(-1, 1, shape).astype(np.float32)
        if len(shape) in (2, 4):
            return noise * np.float32(3 / np.prod(shape[1:])) ** 0.5
        return np.asarray(noise / 4 + name.endswith(("weight", "running_var")), np.float32)

    return {name: draw(name, shape) for name, shape in shapes.items()}


def summary(maps):
    """Some channels of a corner's cell, and of the mean."""
    return np.stack([maps[:, -1, -1], maps.mean((1, 2))])[..., ::7]


def last_map(model, inputs):
    """timm's last feature map, in the layout that docs/backbones.md gives."""
    x = model.forward_features(inputs)
    if x.ndim == 3:
        x = torch.cat([x[:, 1:], x[:, :1].expand_as(x[:, 1:])], -1)
        return x.reshape(len(x), *model.patch_embed.dynamic_feat_size(inputs.shape[2:]), -1)
    if isinstance(model, timm.models.ConvNeXt):  # Only the mean is compared.
        return model.forward_head(x, pre_logits=True)[:, None, None]
    return x.permute(0, 2, 3, 1)


if __name__ == "__main__":
    import timm
    import torch

    tables, outputs = {"shapes": {}, "defaults": {}, "weights": {}}, {}
    for row in csv.DictReader(ROWS.read_text().splitlines()):
        name, card = row["model"], timm.get_pretrained_cfg(f"{row['model']}.{row['tag']}")
        tables["weights"][card.hf_hub_id] = [card.mean, card.std, card.license]
        if name not in tables["shapes"]:
            state = timm.create_model(name, device="meta").state_dict()
            tables["shapes"][name] = {key: list(value.shape) for key, value in state.items()}
            tables["defaults"][name] = timm.get_pretrained_cfg(name).hf_hub_id
    TABLES.write_bytes(lzma.compress(json.dumps(tables).encode()))
    for name in COMPARED:
        options = {"dynamic_img_size": True} if name.startswith("vit") else {}
        model = timm.create_model(name, pretrained="." in name, **options)
        if "." not in name:
            state = random_state(tables["shapes"][name])
            model.load_state_dict({key: torch.from_numpy(value) for key, value in state.items()})
        mean, std = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
        inputs = ((torch.from_numpy(pixels(name)) / 255 - mean) / std).permute(0, 3, 1, 2)
        with torch.no_grad():
            for mode in ("eval", "train"):
                maps = last_map(model.train(mode == "train"), inputs)
                outputs[f"{name} {mode}"] = summary(maps.numpy())
    np.savez_compressed(OUTPUTS, **outputs)
