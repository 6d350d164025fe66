"""The MFA network on PlantDoc, with the recipe of Zuo et al."""

from cdnet.config import mfa_paper


def get_config():
    return mfa_paper("plantdoc")
