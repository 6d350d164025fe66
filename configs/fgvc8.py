"""The MFA network on FGVC8 (Plant Pathology 2021), with the recipe of Zuo et al."""

from cdnet.config import mfa_paper


def get_config():
    return mfa_paper("fgvc8")
