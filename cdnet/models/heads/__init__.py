"""The heads, by the names that `model.head` takes."""

from collections.abc import Mapping
from typing import Any

from cdnet.models.heads.attention import AttentionHead
from cdnet.models.heads.base import Head
from cdnet.models.heads.channel_spatial import ChannelSpatial
from cdnet.models.heads.decoder import LesionDecoder
from cdnet.models.heads.linear import LinearHead
from cdnet.models.heads.mfa import MFAHead
from cdnet.runtime.errors import look_up

HEADS: dict[str, type[Head]] = {
    "linear": LinearHead,
    "attention": AttentionHead,
    "mfa": MFAHead,
    "channel_spatial": ChannelSpatial,
    "lesions": LesionDecoder,
}


def named_in(settings: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Returns the name and the options of the head that a config's `model` section describes.

    The MFA head without any of its modules, as in its ablation's first row, is the linear head.
    """
    name = settings["head"]
    options = {key: settings[key] for key in look_up("head", name, HEADS).option_names()}
    return ("linear", {}) if name == "mfa" and not any(options.values()) else (name, options)
