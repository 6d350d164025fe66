"""The MFA network on PDR2018 (AI Challenger 2018), with the recipe of Zuo et al."""

from cdnet.config import mfa_paper


def get_config():
    return mfa_paper("pdr2018")
