"""The optimizer and its learning rate, from the config's `train` section."""

from typing import Any

import jax
import optax
from ml_collections import ConfigDict
from optax.contrib import MuonDimensionNumbers

# The names of the parameters that multiply an input. Biases, scales and embeddings do not decay.
DECAYED = ("kernel", "recurrent")
# The root mean square of AdamW's updates. Muon's are scaled to it, so that one rate suits both
# (Liu et al., arXiv 2502.16982).
ADAMW_STEP_SIZE = 0.2


def make_schedule(config: ConfigDict, steps_per_epoch: int) -> optax.Schedule:
    """Returns the learning rate by step: a linear warm-up, and then constant or a cosine decay."""
    peak, total = config.learning_rate, config.epochs * steps_per_epoch
    warm_up = int(config.warmup_epochs * steps_per_epoch)
    if config.schedule == "cosine":
        after = optax.cosine_decay_schedule(peak, total - warm_up)
    else:
        after = optax.constant_schedule(peak)
    rise = optax.linear_schedule(peak / (warm_up + 1), peak, max(warm_up, 1))
    return optax.join_schedules([rise, after], [warm_up])


def make_optimizer(config: ConfigDict, schedule: optax.Schedule) -> optax.GradientTransformation:
    """Returns the update rule, with a lower learning rate for the backbone if that is set."""
    if config.backbone_rate == 1:
        return _rule(config, schedule)
    slower = _rule(config, lambda step: config.backbone_rate * schedule(step))
    return optax.partition(
        {"backbone": slower, "rest": _rule(config, schedule)},
        lambda params: {name: "backbone" if name == "backbone" else "rest" for name in params},
    )


def _rule(config: ConfigDict, schedule: optax.Schedule) -> optax.GradientTransformation:
    def kernels(params: optax.Params) -> optax.Params:
        return jax.tree.map_with_path(lambda path, _: path[-1].key in DECAYED, params)

    if config.optimizer == "adamw":
        return optax.adamw(
            schedule, config.momentum, weight_decay=config.weight_decay, mask=kernels
        )
    if config.optimizer == "muon":
        return optax.contrib.muon(
            schedule,
            beta=config.momentum,
            adam_b1=config.momentum,
            weight_decay=config.weight_decay,
            muon_weight_dimension_numbers=_backbone_matrices,
            consistent_rms=ADAMW_STEP_SIZE,
        )
    decay = optax.add_decayed_weights(config.weight_decay, kernels)
    if config.optimizer == "rmsprop":  # These are Keras's constants.
        rule = optax.rmsprop(schedule, decay=0.9, eps=1e-7, momentum=config.momentum)
    else:
        rule = optax.sgd(schedule, config.momentum)
    return optax.chain(decay if config.weight_decay else optax.identity(), rule)


def _backbone_matrices(params: optax.Params) -> optax.Params:
    """Marks the kernels that Muon updates: the backbone's, unless they are depthwise.

    All other parameters take Adam's update, with Nesterov momentum and no weight decay.
    """

    def axes(path: tuple[Any, ...], leaf: Any) -> MuonDimensionNumbers | None:
        if path[0].key != "backbone" or path[-1].key != "kernel" or leaf.shape[-2] == 1:
            return None
        return MuonDimensionNumbers(tuple(range(leaf.ndim - 1)), leaf.ndim - 1)

    return jax.tree.map_with_path(axes, params)
