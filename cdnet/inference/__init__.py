"""Running a trained network."""

MIN_CONFIDENCE = 0.7  # Here, where the command line can read it without importing JAX.
