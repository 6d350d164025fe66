"""Leaf and lesion masks, for severity: a light decoder on MobileNetV2."""

from cdnet.config import defaults


def get_config():
    config = defaults()
    config.data.image_size = 512
    config.augment.crop = 1.0
    config.augment.zoom = 0.2
    config.augment.rotation = 180.0
    config.model.head = "lesions"
    config.model.backbone = "mobilenetv2"
    config.train.batch_size = 8
    config.train.epochs = 32
    config.train.optimizer = "adamw"
    config.train.learning_rate = 3e-3
    config.train.backbone_rate = 0.3
    config.train.momentum = 0.9
    config.train.weight_decay = 0.01
    config.train.schedule = "cosine"
    config.train.warmup_epochs = 0.5
    return config
