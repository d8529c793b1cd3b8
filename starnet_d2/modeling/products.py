"""Matrix products and convolutions through oneDNN, where it is the fastest that PyTorch has.

PyTorch gives float32 products to MKL, which runs at half the speed on AMD's processors.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_X86 = torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()
_TYPES = [torch.float32, *([torch.bfloat16] if torch.cpu._is_avx512_bf16_supported() else [])]
#: Without VNNI, sums of int8 products saturate, and are no faster.
HAS_INT8 = _X86 and torch.cpu._is_vnni_supported()
_AFTER: list[tuple[str, list[float], str]] = [("none", [], ""), ("gelu", [], "none")]
#: The level that stands for 0 after a leaky ReLU, whose negative side is short.
_ZERO = 32
_PACKED: WeakKeyDictionary[nn.Module, tuple[object, Any, Tensor]] = WeakKeyDictionary()
_ROUNDING = ContextVar("rounding", default=HAS_INT8)


@contextmanager
def without_int8() -> Iterator[None]:
    """In this thread alone."""
    before = _ROUNDING.set(False)
    try:
        yield
    finally:
        _ROUNDING.reset(before)


def uses_onednn(x: Tensor) -> bool:
    return _X86 and x.is_cpu and x.dtype in _TYPES and not torch.jit.is_tracing()


def _kept(owner: nn.Module, weight: Tensor, pack: Callable[[], Any]) -> Any:
    """What `pack` gives, which is made anew if the weight has changed."""
    state = weight.data_ptr(), weight._version
    if _PACKED.get(owner, [None])[0] != state:
        # While the weight is held, no other can take its address.
        _PACKED[owner] = state, pack(), weight.detach()
    return _PACKED[owner][1]


def frozen_linear(layer: nn.Linear, x: Tensor, gelu: bool = False) -> Tensor:
    """With no gradient. The weights are kept in the layout that the processor likes."""
    if not uses_onednn(x):
        return F.gelu(layer(x)) if gelu else layer(x)
    reorder = torch.ops.mkldnn._reorder_linear_weight
    weight = _kept(layer, layer.weight, lambda: reorder(layer.weight, 512))
    return torch.ops.mkldnn._linear_pointwise(x, weight, layer.bias, *_AFTER[gelu])


class _Quantised(NamedTuple):
    norm: tuple[Tensor, Tensor]  # A weight and a bias that give levels from 0 to 255.
    linear: tuple[Tensor, ...]  # Weights, their scales and zero points, and the bias.

    @classmethod
    def of(cls, norm: nn.LayerNorm, layer: nn.Linear, ranges: Tensor) -> "_Quantised":
        """Inputs and weights share the burden of a wide channel evenly, as in SmoothQuant."""
        weight, (low, high) = layer.weight.float(), ranges.float()
        spans = (high - low).clamp(min=1e-3)
        steps = (spans / weight.abs().amax(0).clamp(min=1e-4)).sqrt()
        steps *= (spans / steps).max() / 255
        zeros = 128 - (low + high) / 2 / steps
        scales = (weight * steps).abs().amax(1).clamp(min=1e-9) / 127
        levels = (weight * steps / scales[:, None]).round()
        packed = torch.ops.onednn.qlinear_prepack(levels.to(torch.int8), [512, len(steps)])
        return cls(
            (norm.weight / steps, norm.bias / steps + zeros),
            (
                packed,
                scales,
                torch.zeros_like(scales).long(),
                layer.bias - scales * (levels @ zeros),
            ),
        )


def normed_linear(
    norm: nn.LayerNorm, layer: nn.Linear, x: Tensor, ranges: Tensor | None, gelu: bool = False
) -> Tensor:
    """A frozen norm and layer. It may run in int8 if given the (2, D) ends of the norm's output."""
    if ranges is None or not (_ROUNDING.get() and uses_onednn(x)):
        return frozen_linear(layer, norm(x), gelu)
    own: _Quantised = _kept(norm, layer.weight, lambda: _Quantised.of(norm, layer, ranges))
    levels = F.layer_norm(x, norm.normalized_shape, *own.norm, norm.eps).round_().clamp_(0, 255)
    product = torch.ops.onednn.qlinear_pointwise
    return product(levels.byte(), 1.0, 0, *own.linear, 1.0, 0, x.dtype, *_AFTER[gelu])


def rounded_conv(owner: nn.Module, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A frozen convolution that keeps the size, in int8 where that can be. Each picture of the
    batch has its own range, so that the others do not change its result.
    """
    padding = [side // 2 for side in weight.shape[2:]]
    if not (_ROUNDING.get() and uses_onednn(x)):
        return F.conv2d(x, weight, bias, padding=padding)
    geometry = [1, 1], padding, [1, 1], 1

    def pack() -> tuple[Tensor, ...]:
        scales = weight.float().abs().amax((1, 2, 3)).clamp(min=1e-9) / 127
        levels = (weight / scales[:, None, None, None]).round().to(torch.int8)
        packed = torch.ops.onednn.qconv_prepack(levels, scales, 1.0, _ZERO, *geometry, x.shape)
        return packed, scales, torch.zeros_like(scales).long()

    flat = x.permute(0, 2, 3, 1).flatten(1)
    steps = (flat.amax(1) / (255 - _ZERO)).maximum(flat.amin(1) / -_ZERO)
    steps = steps.clamp(min=1e-9)[:, None, None, None]
    levels = (x / steps).round_().add_(_ZERO).clamp_(0, 255).byte()
    own = _kept(owner, weight, pack)
    sums = torch.ops.onednn.qconv2d_pointwise(
        levels, 1.0, _ZERO, *own, None, *geometry, 1.0, 0, x.dtype, *_AFTER[0]
    )
    return bias[:, None, None].addcmul(sums, steps).contiguous(memory_format=torch.channels_last)


def dot_products(first: Tensor, second: Tensor) -> Tensor:
    """(B, N, M), of (B, N, D) and (B, M, D), with no gradient."""
    if first.dtype != torch.float32 or not uses_onednn(first):
        return first @ second.transpose(1, 2)
    product = torch.ops.mkldnn._linear_pointwise
    parts = [product(a, b.contiguous(), None, "none", [], "") for a, b in zip(first, second)]
    return torch.stack(parts) if parts[1:] else parts[0][None]
