"""Whole jobs, which call the layers below them in order."""
