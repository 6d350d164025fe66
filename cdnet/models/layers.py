"""The layers that backbones and heads share."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from cdnet.models.batch_norm import Activation
from cdnet.models.cpu import fast_forms
from cdnet.models.cpu.fast_forms import Maps, Padding
from cdnet.models.gpu import convolution as gpu
from cdnet.models.numerics import Numerics

CONVOLUTIONS = {"cpu": fast_forms.convolution, "gpu": gpu.convolution}
HE_NORMAL = nn.initializers.variance_scaling(2.0, "fan_in", "normal")
# The heat map of the whole model is made from the first feature map that is watched by this name.
EVIDENCE = "Class evidence"


class Conv(nn.Module):
    """A two-dimensional convolution that follows a `Numerics` policy."""

    features: int
    window: int | tuple[int, int]
    numerics: Numerics
    stride: int = 1
    groups: int = 1  # With as many groups as channels, the convolution is depthwise.
    bias: bool = False
    dilation: int = 1
    padding: Padding = None  # None pads each side by half the window.

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        window = (self.window, self.window) if isinstance(self.window, int) else self.window
        shape = (*window, x.shape[-1] // self.groups, self.features)
        kernel = self.param("kernel", HE_NORMAL, shape)
        convolve = CONVOLUTIONS.get(self.numerics.forms, fast_forms.xla_convolution)
        dtype = self.numerics.dtype
        kernel = kernel.astype(self.numerics.precision)
        y = convolve(x.astype(dtype), kernel, self.stride, self.dilation, self.padding)
        if self.bias:  # It is added in float32, so that its gradient is summed in float32.
            y += self.param("bias", nn.initializers.zeros, (self.features,))
        return y.astype(dtype)


def gelu(x: Array) -> Array:
    """Applies the exact GELU, as PyTorch does. JAX's default is an approximation."""
    return nn.gelu(x, approximate=False)


def squeeze_and_excite(
    x: Maps, width: int, activation: Activation, numerics: Numerics, names: tuple[str, str]
) -> Maps:
    """Scales each channel by a gate that is computed from all channels' means (arXiv 1709.01507).

    Its two layers, with `width` channels between them, become part of the calling module.
    """
    y = Conv(width, 1, numerics, bias=True, name=names[0])(x.mean((1, 2), keepdims=True))
    return x * nn.sigmoid(Conv(x.shape[-1], 1, numerics, bias=True, name=names[1])(activation(y)))


def watch(module: nn.Module, name: str, x: Maps) -> Maps:
    """Marks a feature map as one of which heat maps are made, and returns it unchanged."""
    if module.is_mutable_collection("watched"):
        module.put_variable("watched", name, x)
    return module.perturb(name, x)


def windows_2x2(x: Maps) -> Float[Array, "batch height 2 width 2 channel"]:
    """Returns the windows of a 2×2 pooling. An odd last row or column is dropped."""
    batch, height, width = x.shape[0], x.shape[1] // 2, x.shape[2] // 2
    return x[:, : 2 * height, : 2 * width].reshape(batch, height, 2, width, 2, x.shape[3])


def halve_by_max(x: Maps) -> Maps:
    """Applies 2×2 max-pooling at stride 2."""
    return windows_2x2(x).max((2, 4))


def max_pool(x: Maps, numerics: Numerics) -> Maps:
    """Applies 3×3 max-pooling at stride 2, as the stems of ResNet and DenseNet do."""
    if numerics.forms:
        return fast_forms.max_pool(x)
    # The padding is explicit, because the ONNX converter drops a pooling's own.
    x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=-jnp.inf)
    return nn.max_pool(x, window_shape=(3, 3), strides=(2, 2), padding="VALID")
