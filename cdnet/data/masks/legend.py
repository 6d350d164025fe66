"""Decide which regions of the masks are leaf and which are lesion, by their names or colours.

A region's role is "background", "leaf", "void", or the name of a kind of lesion.
"""

import collections
import dataclasses
import functools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from PIL import ImageColor

from cdnet.data.listing import composed
from cdnet.data.masks import BACKGROUND, CLASSES, LEAF, LESION, VOID
from cdnet.data.sources import vocabulary
from cdnet.runtime.console import some
from cdnet.runtime.errors import UserError

MAX_KINDS = 20
BLACK, WHITE, TRANSPARENT = "#000000", "#ffffff", "transparent"
# Each row has the colours of background, leaf and lesion in one common convention.
USUAL_COLOURS = (
    (BLACK, "#00b000", "#ff0000"),
    (BLACK, "#00ff00", "#ff0000"),
    (BLACK, "#010101", "#020202"),
    (BLACK, "#808080", WHITE),
    (BLACK, "#7f7f7f", WHITE),
)
GREENS = ("#00b000", "#00ff00")  # Even as a mask's only colour, these are no lesions.
FIXED_ROLES = {"background": BACKGROUND, "leaf": LEAF, "void": VOID}
# These two hold in every set. The second is the colour of VOC's borders.
ALWAYS = {TRANSPARENT: "background", "#e0e0c0": "void"}

_BACKGROUND = r"background|bg"
_VOID = r"void|ignored?"
_LEAF = r"leaf|leaves|blade|lamina|foliage"
_PART = r"tissue|area|region|whole"
_LESION = r"lesions?|symptoms?|diseases?|diseased|infected|infection|damaged?|pustules?|necrotic"

Roles = Mapping[str, str]  # By the region's name, or by its colour as "#rrggbb".


@dataclasses.dataclass(frozen=True)
class Legend:
    """The role of each region in a data set's masks."""

    roles: Roles

    @functools.cached_property
    def kinds(self) -> list[str]:
        """The kinds of lesion, in the order of their numbers in a mask."""
        return sorted(set(self.roles.values()) - FIXED_ROLES.keys()) or [CLASSES[LESION]]

    @property
    def has_leaf(self) -> bool:
        return "leaf" in self.roles.values()

    def number(self, region: str) -> int:
        """Returns the value that a region's pixels have in a mask."""
        role = (ALWAYS | dict(self.roles))[region]
        return FIXED_ROLES[role] if role in FIXED_ROLES else LESION + self.kinds.index(role)

    def __contains__(self, region: str) -> bool:
        return region in self.roles or region in ALWAYS

    def __str__(self) -> str:
        parts = []
        for role in ("background", "leaf", *self.kinds, "void"):
            regions = [name for name, own in self.roles.items() if own == role]
            shown = ", ".join(name if is_colour(name) else repr(name) for name in regions)
            is_plain = role in (*FIXED_ROLES, CLASSES[LESION])
            parts += [f"{role if is_plain else f'lesion ({role})'} is {shown}"] * bool(regions)
        return ", ".join(parts)


def how_to_say(*pairs: str) -> str:
    """Returns the flags that give regions their roles, for a message."""
    listed = ", ".join(f'"{pair}"' for pair in pairs)
    return f"--config.data.regions='[{listed}]' (for eval, --regions)"


def plain(name: str) -> str:
    """Returns a region's name in one spelling."""
    return " ".join(composed(name).casefold().split())


def is_colour(name: str) -> bool:
    return bool(re.fullmatch("#[0-9a-f]{6}", name))


def as_colour(name: str) -> str | None:
    """Returns a colour such as "red" as "#rrggbb", or None if the name is no colour."""
    try:
        return "#" + bytes(ImageColor.getrgb(name)[:3]).hex()
    except ValueError:
        return None


def given_roles(colours: Sequence[str], regions: Sequence[str]) -> dict[str, str]:
    """Returns the roles that `data.mask_colours` and `data.regions` give, or refuses them."""
    known = [colour for colour in map(as_colour, colours) if colour]
    if colours and not len(colours) == len(set(known)) == len(CLASSES):
        raise UserError(
            "The mask colours must be three different ones, for background, leaf and lesion, "
            f"""such as '["#000000", "#00b000", "#ff0000"]', and not {list(colours)}."""
        )
    roles = dict(zip(known, CLASSES, strict=False))
    for pair in regions:
        name, _, role = map(plain, pair.rpartition("="))
        role = implied if (implied := _role(role)) in (*FIXED_ROLES, "lesion") else role
        if not (name and role) or "=" in name or roles.setdefault(name, role) != role:
            raise UserError(
                f"Give each region one role, as NAME=ROLE, and not '{pair}'. The role is leaf, "
                f"background, void or a kind of lesion: {how_to_say('hoja=leaf', 'roya=rust')}."
            )
    return roles


def of_names(names: Iterable[str], given: Roles) -> dict[str, str]:
    """Returns the roles of these named regions, and refuses names that do not tell."""
    roles = {name: given.get(name) or _role(name) for name in sorted(names)}
    if unclear := [name for name, role in roles.items() if not role]:
        raise UserError(
            f"The regions {some(unclear, 8)} could be leaf, lesion or neither. Give each its "
            "role, which is leaf, background, void or a kind of lesion, as in "
            f"{how_to_say(f'{unclear[0]}=lesion')}."
        )
    if len(kinds := Legend(roles).kinds) > MAX_KINDS:
        raise UserError(
            f"There are {len(kinds)} kinds of lesion, and the limit is {MAX_KINDS}. Give several "
            f"regions one role, as in {how_to_say(f'{kinds[0]}=lesion')}."
        )
    return roles


def _role(name: str) -> str:
    """Returns the role that a name implies, or else "". A number at its end counts instances."""
    if not (words := [word for word in vocabulary.words(name) if not word.isdecimal()]):
        return ""

    def fit(pattern: str) -> list[bool]:
        return [bool(re.fullmatch(pattern, word)) for word in words]

    if all(fit(_BACKGROUND)) or all(fit(_VOID)):
        return "background" if all(fit(_BACKGROUND)) else "void"
    is_leaf = [
        is_named or vocabulary.is_healthy(word)
        for word, is_named in zip(words, fit(_LEAF), strict=True)
    ]
    is_neutral = [
        is_part or vocabulary.is_crop(word) for word, is_part in zip(words, fit(_PART), strict=True)
    ]
    if any(is_leaf) and all(map(max, is_leaf, is_neutral)):
        return "leaf"
    if fit(_LEAF)[-1] or vocabulary.is_healthy(name) or any(fit("no|non|not")):
        return ""  # A "rust leaf" may be a whole leaf that has rust.
    if all(fit("lesions?")):
        return "lesion"
    is_lesion = any(fit(_LESION)) or vocabulary.is_condition(name)
    return re.sub(r"[-_ ]*\d+$", "", name) if is_lesion else ""


def of_colours(masks: Sequence[Collection[str]], given: Roles) -> dict[str, str]:
    """Returns the roles of the colours that are `given`, or else of those that fit most masks.

    `masks` has the colours in each of a sample of masks.
    """
    if own := {colour: role for name, role in given.items() if (colour := as_colour(name))}:
        return own if "background" in own.values() else {BLACK: "background"} | own
    used = [set(colours) - ALWAYS.keys() for colours in masks]
    counts = collections.Counter(colour for each in used for colour in sorted(each))
    alone = [colour for colour, _ in counts.most_common(2) if colour not in (BLACK, *GREENS)]
    candidates = [{BLACK: "background", colour: "lesion"} for colour in alone]
    candidates += [dict(zip(row, CLASSES, strict=True)) for row in USUAL_COLOURS]
    return max(candidates, key=lambda roles: sum(each <= roles.keys() for each in used))
