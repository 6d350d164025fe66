"""What every part of cdnet needs from the machine: devices, files, threads and the console."""

# The default for predictions. It is here so that `cdnet --help` can show it without importing JAX.
MIN_CONFIDENCE = 0.7
PRECISIONS = ("auto", "bfloat16", "float32")
EXPORT_FORMATS = ("onnx", "web")
EXPORT_PRECISIONS = ("float32", "int8")
MAX_INT8_LOSS = 2.0  # In points of the task's main measure.
