"""Checking the device, and choosing the type to compute in by what its hardware reports."""

import torch

from ..errors import InputError


def check_device(device: str) -> None:
    try:
        torch.zeros(1, device=device)
    except Exception:  # Each backend that is absent fails in its own way.
        found = f"{torch.cuda.device_count()} GPUs" if torch.cuda.is_available() else "no GPU"
        raise InputError(
            f"MODEL.DEVICE is {device!r}, which PyTorch cannot use here (it finds {found}). "
            "Use cpu, or cuda for a GPU."
        ) from None


def compute_dtype(precision: str, device: str) -> torch.dtype:
    if precision not in ("auto", "bfloat16", "float32"):
        raise InputError(f"MODEL.PRECISION is {precision!r}. Use auto, bfloat16 or float32.")
    if precision != "auto":
        return getattr(torch, precision)
    if device.startswith("cuda"):
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:  # Every processor with AMX has AVX-512 BF16 too. Others emulate the type, slowly.
        native = device == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32
