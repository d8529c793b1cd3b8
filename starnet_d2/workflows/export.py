"""A detector, as a file that runs without this package."""

import os
from dataclasses import replace
from pathlib import Path

from ..engine.export import is_intact_export, onnx_bytes
from ..errors import InputError
from ..files import PathLike, atomic_open
from .detect import DetectorSource


def export_onnx(source: DetectorSource, output: PathLike, min_score: float) -> Path:
    path = Path(output).expanduser()
    if os.path.lexists(path) and not is_intact_export(path):
        raise InputError(
            f"{output} exists and is not an export as starnet_d2 wrote it, so it will not be "
            "overwritten. Move it away, or choose another name."
        )
    portable = [*source.overrides, "MODEL.DEVICE", "cpu", "MODEL.PRECISION", "float32"]
    predictor = replace(source, overrides=portable).open()
    content = onnx_bytes(predictor.model, predictor.classes, min_score)
    with atomic_open(path) as file:
        file.write(content)
    return path
