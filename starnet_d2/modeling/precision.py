"""Checking the device, and choosing the type to compute in by what its hardware reports."""

import logging
import os
from functools import cache

import torch

from ..errors import InputError

logger = logging.getLogger(__name__)


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


@cache
def _note_unused_gpu() -> None:
    if not torch.cuda.is_available() and os.path.exists("/dev/nvidia0"):
        logger.warning("This machine has a GPU that its PyTorch cannot use. Install a CUDA build.")


def check_device(device: str) -> None:
    _note_unused_gpu()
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


def pixels_per_batch(device: str) -> int:
    """On a CPU, about as many as keep the activations in its cache."""
    return 60_000 if device == "cpu" else 4_000_000
