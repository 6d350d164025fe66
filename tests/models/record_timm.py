"""Record what timm and transformers give, in `timm_logits.npz`. It needs both, and torch."""

from pathlib import Path

import numpy as np

RECORD = Path(__file__).with_name("timm_logits.npz")
TIMM_NAMES = {
    "densenet121": "densenet121.ra_in1k",
    "resnet50": "resnet50.a1_in1k",
    "mobilenetv2": "mobilenetv2_100.ra_in1k",
}
FINE_TUNE = {"train.learning_rate": 1e-4, "train.weight_decay": 5.0, "train.label_smoothing": 0.1}
PATCHES = np.array([0, 8, 49, 89])  # Of DINOv2's 10×9, recorded after its class token.
VGG_POOLS = {2: 4, 4: 9, 8: 16, 16: 23, 32: 30}  # Their places in timm's layers, by stride.


def corner(maps):
    return maps[:, -2:, -2:]


def images():
    """Not square, and with odd sides at several strides."""
    return np.random.RandomState(0).standard_normal((2, 150, 128, 3)).astype(np.float32)


def batches():
    rng = np.random.RandomState(1)
    return [
        (rng.randint(0, 256, (8, 64, 64, 3), np.uint8), rng.randint(0, 1000, 8)) for _ in range(4)
    ]


def fine_tune(model):
    """The losses of three steps, and then the logits in inference mode."""
    groups = timm.optim.param_groups_weight_decay(model, FINE_TUNE["train.weight_decay"])
    optimizer, losses = torch.optim.AdamW(groups, FINE_TUNE["train.learning_rate"]), []
    *training, (held_out, _) = [
        (
            ((torch.from_numpy(pixels) / 255 - MEAN) / STD).float().permute(0, 3, 1, 2),
            torch.from_numpy(labels),
        )
        for pixels, labels in batches()
    ]
    for inputs, labels in training:
        loss = torch.nn.functional.cross_entropy(model.train()(inputs), labels, label_smoothing=0.1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return np.array(losses), model.eval()(held_out).detach().numpy()


if __name__ == "__main__":
    import timm.optim
    import torch
    import transformers

    MEAN, STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    logits, inputs = {}, torch.from_numpy(images()).permute(0, 3, 1, 2)
    for name, timm_name in TIMM_NAMES.items():
        model = timm.create_model(timm_name, pretrained=True)
        with torch.no_grad():
            logits[f"{name} eval"] = model.eval()(inputs).numpy()
            logits[f"{name} train"] = model.train()(inputs).numpy()
    model = timm.create_model(TIMM_NAMES["densenet121"], pretrained=True)
    logits["tuned losses"], logits["tuned logits"] = fine_tune(model)
    vgg = timm.create_model("vgg16.tv_in1k", pretrained=True).features.eval()
    with torch.no_grad():
        for stride, end in VGG_POOLS.items():
            logits[f"vgg16 {stride}"] = corner(vgg[: end + 1](inputs).permute(0, 2, 3, 1).numpy())
    for size in ("small", "base", "large"):
        model = transformers.Dinov2Model.from_pretrained(f"facebook/dinov2-{size}").eval()
        with torch.no_grad():
            tokens = model(inputs).last_hidden_state.numpy()
        logits[f"dinov2_{size}"] = tokens[:, [0, *PATCHES + 1]]
    np.savez_compressed(RECORD, **logits)
