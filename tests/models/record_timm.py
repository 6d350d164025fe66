"""Record timm's logits in `timm_logits.npz`. Run it in an environment with torch and timm."""

from pathlib import Path

import numpy as np

RECORD = Path(__file__).with_name("timm_logits.npz")
TIMM_NAMES = {
    "densenet121": "densenet121.ra_in1k",
    "resnet50": "resnet50.a1_in1k",
    "mobilenetv2": "mobilenetv2_100.ra_in1k",
}


def images():
    """Not square, and with odd sides at several strides."""
    return np.random.RandomState(0).standard_normal((2, 150, 128, 3)).astype(np.float32)


if __name__ == "__main__":
    import timm
    import torch

    logits, inputs = {}, torch.from_numpy(images()).permute(0, 3, 1, 2)
    for name, timm_name in TIMM_NAMES.items():
        model = timm.create_model(timm_name, pretrained=True)
        with torch.no_grad():
            logits[f"{name} eval"] = model.eval()(inputs).numpy()
            logits[f"{name} train"] = model.train()(inputs).numpy()
    np.savez_compressed(RECORD, **logits)
