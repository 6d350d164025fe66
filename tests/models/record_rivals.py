"""Record what timm and the authors' own code give for Table 7's rivals. It needs timm and torch.

Run it as `python -m tests.models.record_rivals FOLDER`. The folder holds `models/van.py` of
github.com/Visual-Attention-Network/VAN-Classification (commit e19779b), as `van.py`, and
`patchconvnet_models.py` of github.com/facebookresearch/deit (commit 7e160fe).
"""

import json
import sys
from pathlib import Path

import numpy as np

from tests.models.record_families import random_state

RECORD = Path(__file__).with_name("rivals.npz")
PUBLISHED = ("inception_resnet_v2", "coatnet")  # The others run on random weights.
SIZES = {
    "inception_resnet_v2": (150, 128),
    "coatnet": (224, 224),
    "resmlp_s12": (224, 224),
    "van_b0": (150, 128),
    "patchconvnet_s60": (72, 72),  # Its authors' code takes only squares.
}
CLASSIFIERS = {"inception_resnet_v2": "classif", "coatnet": "head.fc"}  # Otherwise it is "head".


def pixels(name):
    return np.random.RandomState(0).randint(0, 256, (2, *SIZES[name], 3), np.uint8)


if __name__ == "__main__":
    import timm
    import torch

    sys.path.append(sys.argv[1])
    sys.modules["timm.models.efficientnet_blocks"] = timm.models._efficientnet_blocks  # It moved.
    import patchconvnet_models
    import van

    models = {
        "inception_resnet_v2": timm.create_model("inception_resnet_v2.tf_in1k", pretrained=True),
        "coatnet": timm.create_model("coatnet_nano_rw_224.sw_in1k", pretrained=True),
        "resmlp_s12": timm.create_model("resmlp_12_224.fb_in1k"),
        "van_b0": van.van_b0(),
        "patchconvnet_s60": patchconvnet_models.S60(),
    }
    record = {}
    for name, model in models.items():
        if name not in PUBLISHED:
            shapes = {key: list(value.shape) for key, value in model.state_dict().items()}
            model.load_state_dict({k: torch.from_numpy(v) for k, v in random_state(shapes).items()})
            record[f"{name} shapes"] = json.dumps(shapes).encode()
        # PatchConvNet has no such card, and its repository trains with timm's defaults.
        card = timm.data.resolve_data_config(getattr(model, "default_cfg", {"crop_pct": 1}))
        mean, std = (torch.tensor(card[key]) for key in ("mean", "std"))
        inputs = ((torch.from_numpy(pixels(name)) / 255 - mean) / std).permute(0, 3, 1, 2)
        with torch.no_grad():
            for mode in ("eval", "train"):
                record[f"{name} {mode}"] = model.train(mode == "train")(inputs).numpy()[:, ::10]
    np.savez_compressed(RECORD, **record)
