"""Record what timm and transformers give, in `timm_logits.npz`. It needs both, and torch."""

from pathlib import Path

import numpy as np

RECORD = Path(__file__).with_name("timm_logits.npz")
TIMM_NAMES = {
    "densenet121": "densenet121.ra_in1k",
    "resnet50": "resnet50.a1_in1k",
    "mobilenetv2": "mobilenetv2_100.ra_in1k",
}
PATCHES = np.array([0, 8, 49, 89])  # Of DINOv2's 10×9, recorded after its class token.


def images():
    """Not square, and with odd sides at several strides."""
    return np.random.RandomState(0).standard_normal((2, 150, 128, 3)).astype(np.float32)


if __name__ == "__main__":
    import timm
    import torch
    import transformers

    logits, inputs = {}, torch.from_numpy(images()).permute(0, 3, 1, 2)
    for name, timm_name in TIMM_NAMES.items():
        model = timm.create_model(timm_name, pretrained=True)
        with torch.no_grad():
            logits[f"{name} eval"] = model.eval()(inputs).numpy()
            logits[f"{name} train"] = model.train()(inputs).numpy()
    for size in ("small", "base"):
        model = transformers.Dinov2Model.from_pretrained(f"facebook/dinov2-{size}").eval()
        with torch.no_grad():
            tokens = model(inputs).last_hidden_state.numpy()
        logits[f"dinov2_{size}"] = tokens[:, [0, *PATCHES + 1]]
    np.savez_compressed(RECORD, **logits)
