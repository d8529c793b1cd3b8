"""What the benchmarks share."""

import platform
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch

from starnet_d2 import load_config
from starnet_d2.modeling.precision import compute_dtype
from starnet_d2.modeling.products import HAS_INT8


def seconds(run: Callable[[], object], repeats: int = 3, warm: bool = True) -> float:
    times = []
    for _ in range(repeats + warm):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return median(times[warm:])


def hardware() -> str:
    device = load_config().MODEL.DEVICE
    info = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    processor = next(
        (line.partition(": ")[2] for line in info if "model name" in line), platform.machine()
    )
    return (
        f"{processor}, {torch.get_num_threads()} threads, {device}, "
        f"auto = {compute_dtype('auto', device)}{' and int8' * (HAS_INT8 and device == 'cpu')}, "
        f"PyTorch {torch.__version__}"
    )
