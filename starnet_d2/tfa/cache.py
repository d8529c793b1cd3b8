"""A frozen backbone's output, kept on the disk from one epoch to the next."""

import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from ..files import atomic_open


class FeatureCache:
    """Files are named by the pixels and the backbone's `settings`, so none can go stale.

    Past `gigabytes`, or half of the disk's free space, features are computed each time.
    """

    def __init__(self, folder: Path, settings: str, gigabytes: float) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        used = sum(file.stat().st_size for file in folder.glob("*.safetensors"))
        self.folder, self._settings = folder, settings.encode()
        self._room = min(gigabytes * 1e9 - used, shutil.disk_usage(folder).free / 2)

    def get(self, image: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
        digest = hashlib.sha256(self._settings + str(image.shape).encode())
        digest.update(image.contiguous().numpy().data)
        path = self.folder / f"{digest.hexdigest()[:32]}.safetensors"
        try:
            return load(path.read_bytes())["cells"]
        except (FileNotFoundError, SafetensorError):  # A power cut may have left it empty.
            cells = compute(image).contiguous()
        if cells.nbytes < self._room:
            self._room -= cells.nbytes
            with atomic_open(path, durable=False) as file:
                file.write(save({"cells": cells}))
        return cells

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
