"""The settings that apply to every run. Heads and tasks declare theirs in their own files."""

import math

from cdnet.recipes import FAMILIES
from cdnet.runtime import PRECISIONS
from cdnet.runtime.keys import FRACTION, Key, Rule, at_least, between, one_of

_SEED = between(0, 2**31 - 1)

GENERAL_KEYS = {
    "seed": Key(0, "The seed of new weights, the data's order, augmentation and dropout", _SEED),
    # A run can resume with these four changed, as long as the data's fingerprint is the same.
    "data.path": Key(
        "",
        "The data: a folder, a CSV manifest or `tfds:NAME`, or a list of several",
        may_change=True,
        may_be_list=True,
    ),
    "data.rename": Key(
        "", "A CSV whose columns `from` and `to` give classes other names", may_change=True
    ),
    "data.class_levels": Key(
        "", "The levels of the folders that name the class, such as 1 or 1,2", may_change=True
    ),
    "data.label_column": Key(
        "", "The table's column of labels, if it has an unusual name", may_change=True
    ),
    "data.name": Key("", "The name of a known data set, which is fetched if there is no path"),
    "data.image_size": Key(
        224, "The side of the square that photos are resized to, in pixels", between(32, 2048)
    ),
    "data.test_fraction": Key(
        0.2,
        "The fraction to hold out as test, if the data has no test or val split",
        Rule("above 0 and below 1", lambda value: 0 < value < 1),
    ),
    "data.val_fraction": Key(
        0.1, "The fraction of the rest to hold out as val, if the data has none", FRACTION
    ),
    "data.folds": Key(
        0,
        "Cross-validate in this many folds; 0 trains one model",
        Rule("0, or at least 2", lambda value: value == 0 or value >= 2),
    ),
    "data.split_seed": Key(0, "The seed of the split, which `seed` never changes", _SEED),
    "data.split_from": Key("", "An earlier run, whose photos keep the splits that they had there"),
    "data.include": Key((), "Use only these classes"),
    "data.exclude": Key((), "Leave these classes out"),
    "data.max_unreadable": Key(0.05, "Stop if a larger fraction of photos is unreadable", FRACTION),
    "augment.crop": Key(
        0.7, "The smallest fraction of the area that a crop keeps", between(0.01, 1)
    ),
    "augment.zoom": Key(0.1, "Zoom in or out by up to this fraction", FRACTION),
    "augment.rotation": Key(20.0, "Rotate by up to this many degrees", between(0, 180)),
    "augment.flip": Key(True, "Mirror half of the photos, left to right"),
    "model.head": Key("mfa", "The head: linear, attention, mfa, channel_spatial or lesions"),
    "model.backbone": Key("densenet121", "The network whose feature maps the head reads"),
    "model.pretrained": Key(True, "Start the backbone from its published weights"),
    "model.weights": Key(
        "", "A local safetensors file of those weights, to use without a download"
    ),
    "model.start_from": Key("", "An earlier run or model folder to take the first weights from"),
    "model.dropout": Key(0.0, "The rate of dropout before the classifier", FRACTION),
    # A run can resume with these three changed, as long as they lead to the same settings.
    "train.choose_recipe": Key(
        False, "Let the number of photos choose the network and its training", may_change=True
    ),
    "train.recipes": Key(
        "usual",
        "The recipes to choose among: those of `custom`, `custom_large`, `phone` or `lesions`",
        one_of(*FAMILIES),
        True,
    ),
    "train.given": Key(
        (), "Settings that the recipe must leave alone; overrides join them", may_change=True
    ),
    "train.batch_size": Key(32, "The number of photos in a step, over all devices", at_least(1)),
    "train.accumulate": Key(
        1, "Accumulate each batch's gradient in this many parts", at_least(1), may_change=True
    ),
    # A run can resume with "auto", or with the name of the precision that it began in.
    "train.precision": Key(
        "auto",
        "The precision to compute in; `auto` suits the device",
        one_of(*PRECISIONS),
        may_change=True,
    ),
    "train.epochs": Key(
        100, "The number of passes over the training photos", at_least(1), may_change=True
    ),
    "train.optimizer": Key("sgd", "The optimizer", one_of("sgd", "adamw", "rmsprop", "muon")),
    "train.learning_rate": Key(
        1e-4, "The peak learning rate", Rule("above 0", lambda value: 0 < value < math.inf)
    ),
    "train.momentum": Key(0.99, "The momentum, or AdamW's β₁ (usually 0.9)", FRACTION),
    "train.weight_decay": Key(
        0.0, "The weight decay, which spares biases, scales and embeddings", at_least(0)
    ),
    "train.schedule": Key(
        "constant", "The learning rate's schedule after the warm-up", one_of("constant", "cosine")
    ),
    "train.warmup_epochs": Key(0.0, "The length of the linear warm-up, in epochs", at_least(0)),
    "train.patience": Key(
        0, "Stop after this many epochs with no better val; 0 never stops", at_least(0)
    ),
    "train.keep": Key(
        "best", "Keep the epoch that is best on val, or the last", one_of("best", "last")
    ),
    "train.validate_every": Key(1, "Score val every so many epochs, and at the end", at_least(1)),
    "train.checkpoint_every": Key(
        200, "The number of steps between checkpoints", at_least(1), may_change=True
    ),
    "train.log_every": Key(
        50, "The most steps between two rows of the history", at_least(1), may_change=True
    ),
    "train.profile": Key(False, "Record three steps for a profiler in `profile/`", may_change=True),
}
