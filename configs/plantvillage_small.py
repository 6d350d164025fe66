"""The channel–spatial network for a laptop: smaller photos, a lighter guide, a shorter schedule."""

from cdnet.config import load


def get_config():
    config = load("plantvillage", {})
    config.data.image_size = 96
    config.augment.crop = 0.6
    config.augment.rotation = 180.0
    config.augment.flip = True
    config.model.backbone = "mobilenetv2"
    config.train.batch_size = 32
    config.train.epochs = 70
    config.train.optimizer = "adamw"
    config.train.learning_rate = 5e-3
    config.train.weight_decay = 0.05
    config.train.label_smoothing = 0.1
    config.train.schedule = "cosine"
    config.train.warmup_epochs = 1.0
    return config
