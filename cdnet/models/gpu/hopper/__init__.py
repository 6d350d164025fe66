"""DenseNet's training on Hopper GPUs, such as the H100, as fused Pallas kernels in bfloat16."""
