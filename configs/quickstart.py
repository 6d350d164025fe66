"""The MFA network on a small backbone, from scratch, on synthetic leaves that cdnet draws."""

from cdnet.config import defaults


def get_config():
    config = defaults()
    config.data.name = "synthetic"
    config.data.image_size = 64
    config.augment.crop = 0.85
    config.model.backbone = "small_cnn"
    config.model.pretrained = False
    config.train.epochs = 16
    config.train.optimizer = "adamw"
    config.train.learning_rate = 1e-3
    config.train.momentum = 0.9
    config.train.weight_decay = 0.01
    config.train.schedule = "cosine"
    config.train.warmup_epochs = 0.5
    return config
