"""Matrix products through oneDNN, where it is the fastest that PyTorch has.

PyTorch gives float32 products to MKL, which runs at half the speed on AMD's processors.
"""

from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_X86 = torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()
_TYPES = [torch.float32, *([torch.bfloat16] if torch.cpu._is_avx512_bf16_supported() else [])]
_PACKED: WeakKeyDictionary[nn.Linear, tuple[object, Tensor]] = WeakKeyDictionary()


def uses_onednn(x: Tensor) -> bool:
    return _X86 and x.is_cpu and x.dtype in _TYPES and not torch.jit.is_tracing()


def frozen_linear(layer: nn.Linear, x: Tensor, gelu: bool = False) -> Tensor:
    """With no gradient. The weights are kept in the layout that the processor likes."""
    if not uses_onednn(x):
        return F.gelu(layer(x)) if gelu else layer(x)
    state = layer.weight.data_ptr(), layer.weight._version
    if _PACKED.get(layer, [None])[0] != state:
        _PACKED[layer] = state, torch.ops.mkldnn._reorder_linear_weight(layer.weight, 512)
    after: tuple[str, list[float], str] = ("gelu", [], "none") if gelu else ("none", [], "")
    return torch.ops.mkldnn._linear_pointwise(x, _PACKED[layer][1], layer.bias, *after)


def dot_products(first: Tensor, second: Tensor) -> Tensor:
    """(B, N, M), of (B, N, D) and (B, M, D), with no gradient."""
    if first.dtype != torch.float32 or not uses_onednn(first):
        return first @ second.transpose(1, 2)
    product = torch.ops.mkldnn._linear_pointwise
    parts = [product(a, b.contiguous(), None, "none", [], "") for a, b in zip(first, second)]
    return torch.stack(parts) if parts[1:] else parts[0][None]
