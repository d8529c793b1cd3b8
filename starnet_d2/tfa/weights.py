"""Loading ImageNet's weights or a base model's into TFA. The predictor grows as it loads."""

import pickle
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from detectron2.checkpoint.c2_model_loading import convert_c2_detectron_names
from detectron2.utils.file_io import PathManager
from torch import Tensor

from ..errors import InputError
from ..files import load_tensors

State = dict[str, Tensor]

SCORES = "roi_heads.box_predictor.cls_score."
OFFSETS = "roi_heads.box_predictor.bbox_pred."


class _Pickled:
    """Stands in for a NumPy array or type, because NumPy trusts what a pickle tells it."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def tensor(self) -> Tensor:
        _, shape, dtype, fortran, data = self.state
        data = data.encode("latin1") if isinstance(data, str) else data  # From Python 2.
        values = np.frombuffer(data, {"f4": "<f4", "f8": "<f8"}[dtype.arguments[0]])
        return torch.tensor(values.reshape(shape, order="F" if fortran else "C")).float()


class _ArraysOnly(pickle.Unpickler):
    """Detectron2 reads `.pkl` files with a plain `pickle.load`, which would run their code."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in (("collections", "OrderedDict"), ("_codecs", "encode")):
            return {"OrderedDict": OrderedDict, "encode": lambda text, _: text}[name]
        if name in ("ndarray", "dtype", "_reconstruct"):
            return lambda *arguments: _Pickled(*arguments)
        raise pickle.UnpicklingError(f"{module}.{name}")


def local_file(source: str) -> str:
    try:
        path = PathManager.get_local_path(source)
    except OSError:
        raise InputError(
            f"{source} could not be downloaded. Check the network, or give a local copy as "
            "MODEL.WEIGHTS."
        ) from None
    if not Path(path).is_file():
        raise InputError(
            f"{source} does not exist. Train the base model first (a config of configs/tfa/ that "
            "ends in _base.yaml), or give a checkpoint as MODEL.WEIGHTS."
        )
    return path


def with_imagenet(own: State, source: str) -> State:
    """`own` with its ResNet from one of Detectron2's `ImageNetPretrained/MSRA` files."""
    path, prefix = local_file(source), "backbone.bottom_up."
    try:
        with open(path, "rb") as file:
            content = _ArraysOnly(file, encoding="latin1").load()
        blobs = content.get("blobs", content)
        arrays = {k: v.tensor() for k, v in blobs.items() if not k.endswith("_momentum")}
        renamed, _ = convert_c2_detectron_names(arrays)
    except Exception:  # Arbitrary bytes fail in the unpickler in arbitrary ways.
        raise InputError(
            f"{source} is damaged, or is not a ResNet from Detectron2's ImageNetPretrained/MSRA."
        ) from None
    # These files fold the norms' statistics into their weights.
    kept = {k: v for k, v in own.items() if not k.startswith(prefix) or ".running_" in k}
    return kept | {prefix + k: v for k, v in renamed.items() if k.startswith(("stem.", "res"))}


def read_checkpoint(source: str) -> tuple[State, list[str] | None]:
    """A checkpoint's weights, and its class names, which the published ones lack."""
    content = load_tensors(local_file(source))
    weights = content.get("model", content)
    if SCORES + "weight" not in weights:
        raise InputError(f"{source} is not a TFA checkpoint. Give one from configs/tfa/.")
    # Early Detectron2 stored the anchors, which follow from the config.
    state = {key: value for key, value in weights.items() if ".cell_anchors." not in key}
    if content.get("kind") != "checkpoint":
        return state, None
    try:
        return state, list(yaml.safe_load(content["config"])["MODEL"]["TFA"]["CLASSES"])
    except (KeyError, TypeError, yaml.YAMLError):
        raise InputError(f"{source} is damaged. Copy it again.") from None


def grown(state: State, known: Sequence[str], own: State, classes: Sequence[str]) -> State:
    """`state`, whose predictor has the `known` classes, in the shape of `own`.

    Rows are matched by name, the background's is last, and new classes keep `own`'s random rows.
    """
    new = [row for row, name in enumerate(classes) if name in known]
    old = [known.index(classes[row]) for row in new]
    result = {key: value for key, value in state.items() if key != SCORES + "bias"}
    for key, fresh in own.items():
        if key.startswith(SCORES):
            rows, target, source = 1, [*new, len(classes)], [*old, len(known)]
        elif key.startswith(OFFSETS) and len(fresh) == 4 * len(classes):
            rows, target, source = 4, new, old
        else:
            if key.endswith("box_predictor.scale"):  # A learned scale may be new too.
                result.setdefault(key, fresh)
            continue
        # A cosine classifier has no bias to copy. Another shape is for strict loading to report.
        given = state.get(key, fresh[:0] if key != SCORES + "bias" else None)
        if given is None:
            result[key] = fresh
        elif given.shape == (rows * len(known) + (rows == 1), *fresh.shape[1:]):
            result[key] = fresh.clone()
            result[key].unflatten(0, (-1, rows))[target] = given.unflatten(0, (-1, rows))[
                source
            ].to(fresh)
    return result
