"""Train crop-disease models with JAX and Flax."""

__version__ = "0.1.0"
