"""FGVC8 with its six labels, of which a leaf may have several: DINOv2-small's last block learns."""

from cdnet.config import load


def get_config():
    config = load("custom", {"train.choose_recipe": False})
    config.data.name = "fgvc8"
    config.data.multi_label = True
    config.model.backbone = "dinov2_small"
    config.train.tuned_blocks = 1
    config.train.backbone_rate = 0.1
    config.train.epochs = 2
    config.train.warmup_epochs = 0.2
    config.train.weight_decay = 0.05
    config.train.checkpoint_every = 200
    config.train.log_every = 200
    return config
