"""The larger recipe for your own photos: DINOv2-large, with its last two blocks fine-tuned."""

from cdnet.config import load


def get_config():
    config = load("custom", {"train.choose_recipe": False})
    config.model.backbone = "dinov2_large"
    config.train.tuned_blocks = 2
    config.train.backbone_rate = 0.1
    config.train.epochs = 3
    config.train.warmup_epochs = 0.3
    config.train.weight_decay = 0.05
    config.train.checkpoint_every = 200
    config.train.log_every = 50
    return config
