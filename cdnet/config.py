"""Load a config, apply overrides to it, and check it against the keys that are declared."""

import ast
import difflib
import os
import re
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict, FieldReference
from upath import UPath

from cdnet import recipes, tasks
from cdnet.keys import GENERAL_KEYS
from cdnet.models import backbones
from cdnet.models.heads import HEADS
from cdnet.models.heads.mfa import MODULE_KEYS
from cdnet.models.network import Architecture
from cdnet.runtime import outputs, paths
from cdnet.runtime.console import log, some
from cdnet.runtime.errors import UserError, look_up
from cdnet.runtime.keys import Key
from cdnet.tasks.base import Task

# A bracket and then a quote begin a list of paths. A name such as `[2026] photos` is one path.
LIST_START = re.compile(r"""[\[(]\s*["']""")
_KINDS = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "text",
    tuple: """a list of names, such as '["rust", "scab"]'""",
}


def all_keys() -> dict[str, Key]:
    """Returns the general keys and those of every head and task, by their dotted names."""
    owners: list[Any] = [*HEADS.values(), *tasks.TASKS]
    return GENERAL_KEYS | {name: key for owner in owners for name, key in owner.keys.items()}


def defaults() -> ConfigDict:
    """Returns the settings that a config file starts from."""
    config = ConfigDict()
    for name, key in all_keys().items():
        section, _, leaf = name.rpartition(".")
        if section and section not in config:
            config[section] = ConfigDict()
        (config[section] if section else config)[leaf] = (
            FieldReference(key.default, object) if key.may_be_list else key.default
        )
    return config.lock()


def mfa_paper(data_name: str = "") -> ConfigDict:
    """Returns the recipe of Zuo et al., which has no val split and scores the last epoch."""
    config = defaults()
    config.data.name = data_name
    config.data.val_fraction = 0.0
    config.train.keep = "last"
    return config


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns nested settings by their dotted names, with lists as tuples."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, Mapping | ConfigDict):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = tuple(value) if isinstance(value, list) else value
    return flat


def shipped() -> dict[str, Path]:
    """Returns the configs that come with cdnet, from the installed package or the checkout."""
    package = Path(__file__).parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    files = sorted(folder.rglob("*.py"), key=lambda file: (len(file.parts), file))
    return {file.relative_to(folder).with_suffix("").as_posix(): file for file in files}


def declared(config: Any, function: str, kind: type, meaning: str) -> Any:
    """Returns what a function of a config file, or of a shipped config, returns."""
    name = paths.as_text(config)
    file = Path(name) if Path(name).is_file() else shipped().get(name)
    if file is None:
        raise UserError(f"No config '{name}'. Give a .py file, or one of: {', '.join(shipped())}.")
    try:
        if not isinstance(value := runpy.run_path(str(file))[function](), kind):
            raise TypeError(f"it returned {type(value).__name__}")
    except Exception as error:
        raise UserError(
            f"{file} must define {function}(), returning {meaning}.\n"
            f"{type(error).__name__}: {error}"
        ) from error
    return value


def with_data(settings: Mapping[str, Any], data: Any) -> dict[str, Any]:
    """Returns the overrides that the `settings` and `data` arguments of the Python API make."""
    if "data.path" in (overrides := flatten(settings or {})) and data is not None:
        raise UserError("The data is given twice, as data and as data.path. Leave one out.")
    return overrides if data is None else overrides | {"data.path": data}


def load(config: Any, overrides: Mapping[str, Any]) -> ConfigDict:
    """Returns a checked config: a `ConfigDict`, a file or a shipped one, with these overrides."""
    if not isinstance(config, ConfigDict):
        meaning = "cdnet.config.defaults() with its changes"
        config = declared(config, "get_config", ConfigDict, meaning)
    settings, overrides = flatten(config), flatten(overrides)
    if "train.recipes" in overrides:
        if not settings.get("train.choose_recipe"):
            raise UserError("train.recipes would not be used: this config chooses no recipe.")
        family = _value("train.recipes", overrides["train.recipes"], GENERAL_KEYS)
        settings = recipes.in_family(settings, family)
    if settings.get("model.head") == "linear" and "model.head" in overrides:
        settings |= {name: key.default for name, key in MODULE_KEYS.items()}
    elif settings.get("model.head") == "linear" and overrides.keys() & MODULE_KEYS:
        # A linear head is an MFA head with no modules, so a module's switch adds that one module.
        settings |= {"model.head": "mfa"} | dict.fromkeys(MODULE_KEYS, False)
    config = resolve(settings | overrides)
    if config.train.choose_recipe:
        given = {*config.train.given, *(overrides.keys() & recipes.family(config).start)}
        config.train.given = tuple(sorted(given))
    return config


def of_run(folder: UPath) -> ConfigDict:
    """Returns the settings that a run has stored."""
    return resolve(flatten(paths.read_json(folder / outputs.RUN_DESCRIPTION)["config"]))


def resolve(settings: Mapping[str, Any]) -> ConfigDict:
    """Returns the defaults with these settings, checked. A value may be command-line text."""
    config, keys = defaults(), all_keys()
    config.update_from_flattened_dict({n: _value(n, given, keys) for n, given in settings.items()})
    if config.model.head == "linear":  # Its switches become False, so that a later True shows.
        if len({config[name] for name in MODULE_KEYS}) > 1:
            raise UserError(f"The switches {', '.join(MODULE_KEYS)} need model.head=mfa.")
        config.update_from_flattened_dict(dict.fromkeys(MODULE_KEYS, False))
    if config.model.weights:
        backbones.check_normalisation_is_known(config.model.backbone)
    config.model.backbone = backbones.full_name(config.model.backbone)
    task = tasks.choose(config)
    check_all_used(config, task)
    task.check_config(config)
    _check_training(config)
    _check_network(config)
    return config


def check_all_used(config: ConfigDict, task: type[Task]) -> None:
    """Refuses a setting that differs from its default, unless the head or the task reads it."""
    used = GENERAL_KEYS | look_up("head", config.model.head, HEADS).keys | task.keys
    used |= MODULE_KEYS if config.model.head == "linear" else {}
    for name, key in all_keys().items():
        if name not in used and config[name] != key.default:
            if config.model.head in (heads := heads_using(name)) or not heads:
                raise UserError(f"{name} would not be used: the task is {task.name}.")
            raise UserError(f"{name} would not be used: it needs model.head={' or '.join(heads)}.")


def heads_using(key: str) -> list[str]:
    """Returns the heads with which a key is read, by the head itself or by its usual task."""
    config, names = defaults(), []
    for name, head in HEADS.items():
        config.model.head = name
        if key in GENERAL_KEYS | head.keys | tasks.choose(config).keys:
            names.append(name)
    return names


def _value(name: str, given: Any, keys: Mapping[str, Key]) -> Any:
    """Returns a setting's value in the type of its key, or refuses it."""
    if name not in keys:
        same_leaf = [key for key in keys if key.endswith("." + name.rpartition(".")[2])]
        nearest = (same_leaf or difflib.get_close_matches(name, keys, n=1, cutoff=0))[0]
        raise UserError(f"There is no setting '{name}'. Did you mean '{nearest}'?")
    key = keys[name]
    if key.default is None and given in (None, "None"):
        return None
    kind = bool if key.default is None else type(key.default)
    if key.may_be_list and (isinstance(given, list | tuple) or LIST_START.match(str(given))):
        kind = tuple
    given = paths.as_text(given) if isinstance(given, os.PathLike | UPath) else given
    given = given.tolist() if isinstance(given, np.generic | np.ndarray) else given
    try:
        value = _parse(given, kind) if isinstance(given, str) else given
        value = float(value) if kind is float and type(value) is int else value
        if kind is tuple and isinstance(value, list | tuple):
            value = tuple(map(str, value))
        if type(value) is not kind:
            raise ValueError(value)
    except (ValueError, KeyError, SyntaxError):
        raise UserError(f"{name} must be {_KINDS[kind]}, not {given!r}.") from None
    if key.rule and not key.rule.holds(value):
        raise UserError(f"{name} must be {key.rule.wording}, not {value!r}.")
    return value


def _parse(text: str, kind: type) -> Any:
    if kind is bool:
        return {"true": True, "1": True, "false": False, "0": False}[text.lower()]
    if kind is tuple:
        return ast.literal_eval(text) if text.startswith(("[", "(")) else [text] * bool(text)
    return kind(text)


def _check_network(config: ConfigDict) -> None:
    architecture, model = Architecture.from_config(config), config.model
    head, blocks = architecture.head, len(architecture.backbone.stages) - 1
    if config.data.image_size % head.size_multiple:
        raise UserError(
            f"data.image_size must be a multiple of {head.size_multiple} for the {model.head} head."
        )
    spec, size = architecture.backbone, config.data.image_size
    if architecture.strides and spec.fixed_size not in (None, size):
        raise UserError(f"data.image_size must be {spec.fixed_size} for {model.backbone}.")
    if architecture.strides and size < spec.min_size:
        raise UserError(f"data.image_size must be at least {spec.min_size} for {model.backbone}.")
    if config.train.freeze_backbone and len(architecture.strides) > 1:
        raise UserError(
            f"Under the {model.head} head, only ViT and DINOv2 can be frozen, not {model.backbone}."
        )
    if config.train.tuned_blocks > blocks:
        raise UserError(f"train.tuned_blocks can be at most {blocks} for {model.backbone}.")
    if (
        architecture.strides
        and head.freezes_backbone
        and not (model.pretrained or model.start_from)
    ):
        log.warning(
            "This head freezes its backbone, which stays random. Set model.pretrained=True."
        )


def _check_training(config: ConfigDict) -> None:
    model, train = config.model, config.train
    if model.weights and (model.start_from or not model.pretrained):
        raise UserError(
            "model.weights would not be used: it needs model.pretrained=True and no "
            "model.start_from."
        )
    if train.freeze_backbone and not (model.pretrained or model.start_from):
        raise UserError("A frozen backbone would stay random. Set model.pretrained=True.")
    for name in ("views", "tuned_blocks"):
        if train[name] != defaults().train[name] and not train.freeze_backbone:
            raise UserError(f"train.{name} would not be used: it needs train.freeze_backbone=True.")
    is_rate_open = (
        train.choose_recipe and train.backbone_rate == recipes.DECODER["train.backbone_rate"]
    )
    is_rate_open = is_rate_open and model.head == "lesions"
    if (
        train.backbone_rate < 1
        and train.freeze_backbone
        and not (train.tuned_blocks or is_rate_open)
    ):
        raise UserError("train.backbone_rate would not be used: the whole backbone is frozen.")
    if train.optimizer == "muon" and train.freeze_backbone and not train.tuned_blocks:
        raise UserError("Muon updates only the backbone, which is frozen. Use adamw.")
    has_one_view = train.freeze_backbone and train.views == 1
    awaits_recipe = train.choose_recipe and model.head == "linear"
    has_views = "train.views" in HEADS[model.head].keys
    if has_views and has_one_view and not awaits_recipe and config.augment != defaults().augment:
        log.warning("augment.* does not apply: a frozen backbone needs train.views of 2 or more")
    if unknown := sorted(set(train.given) - set(recipes.family(config).start)):
        raise UserError(f"train.given has {some(unknown)}, which no recipe would change.")
    if train.schedule == "cosine" and train.warmup_epochs >= train.epochs:
        raise UserError(
            f"train.warmup_epochs ({train.warmup_epochs:g}) leaves none of train.epochs "
            f"({train.epochs}) for the decay. Lower it."
        )
    if train.batch_size % train.accumulate:
        raise UserError(
            f"train.batch_size ({train.batch_size}) must be a multiple of train.accumulate "
            f"({train.accumulate})."
        )
