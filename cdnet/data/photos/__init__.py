"""Decode photos, and cache their pixels."""
