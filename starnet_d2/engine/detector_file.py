"""Saved detectors and composers: a model's settings and weights, and what it keeps of photos."""

import os
from dataclasses import fields
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import torch
import yaml
from detectron2.config import CfgNode

from ..composition.composer import Composer
from ..config import load_config
from ..errors import InputError
from ..files import PathLike, load_stored, save_tensors, write_tensors
from ..modeling.structures import Examples
from ..modeling.support import Support

# What makes the model. The rest is of one machine or one run, and may name modules to import.
_STORED = (
    *("MODEL.META_ARCHITECTURE", "MODEL.BACKBONE.NAME", "MODEL.PIXEL_MEAN", "MODEL.PIXEL_STD"),
    *("MODEL.RESNET12.", "MODEL.STARNET.", "MODEL.BOXES.", "MODEL.PROTOTYPE."),
    *("MODEL.DINOV2.NAME", "MODEL.DINOV2.ATTENTION_LAYERS", "MODEL.DINOV2.MIRROR"),
    *("INPUT.SIZE", "INPUT.KEEP_ASPECT", "INPUT.FORMAT", "TEST.DETECTIONS_PER_IMAGE"),
)


class SavedDetector(NamedTuple):
    cfg: CfgNode
    weights: dict[str, torch.Tensor]
    classes: list[str]
    examples: Examples


def model_settings(settings: dict[str, Any], prefix: str = "") -> list[Any]:
    """The part of a config that makes the model, as `KEY, VALUE, ...`."""
    found: list[Any] = []
    for key, value in settings.items():
        if isinstance(value, dict):
            found += model_settings(value, f"{prefix}{key}.")
        elif f"{prefix}{key}".startswith(_STORED):
            found += [f"{prefix}{key}", value]
    return found


def stored_config(settings: list[Any]) -> CfgNode:
    """A config from a file's settings. Any that do not make the model are passed over."""
    return load_config(None, model_settings(dict(zip(settings[::2], settings[1::2]))))


def without_folders(settings: Any) -> Any:
    """A config's values with each absolute path cut to its last step, to be passed on."""
    if isinstance(settings, dict):
        kept = "STATISTICS"  # The model cannot be built without it.
        return {k: v if k == kept else without_folders(v) for k, v in settings.items()}
    if isinstance(settings, list | tuple):
        return list(map(without_folders, settings))
    return (
        Path(settings).name if isinstance(settings, str) and os.path.isabs(settings) else settings
    )


def checkpoint_config(path: PathLike) -> CfgNode:
    """The config of the model in a checkpoint, with that file as its weights."""
    try:
        settings = model_settings(yaml.safe_load(load_stored(path, "checkpoint")["config"]))
    except (KeyError, AttributeError, yaml.YAMLError):
        raise InputError(f"{path} is damaged. Copy it again.") from None
    return load_config(None, [*settings, "MODEL.WEIGHTS", str(path)])


def _pack(photo: Support) -> dict[str, Any]:
    packed = {field.name: getattr(photo, field.name) for field in fields(photo) if field.compare}
    packed["size"] = list(photo.size)
    packed["jpeg"] = torch.from_numpy(np.frombuffer(photo.jpeg, np.uint8).copy())
    return packed


def _unpack(packed: dict[str, Any]) -> Support:
    plain = {"size": tuple(packed["size"]), "jpeg": packed.pop("jpeg").numpy().tobytes()}
    photo = Support(**packed | plain)
    if photo.cells.ndim != 3 or not len(photo.members) == len(photo.boxes) == len(photo.odds) > 0:
        raise ValueError
    return photo


def require_replaceable(path: PathLike) -> None:
    """A detector replaces only a detector that its checksums show to be whole and unchanged."""
    if os.path.lexists(os.path.expanduser(path)):
        try:
            load_stored(path, "detector")
        except InputError:
            raise InputError(
                f"{path} exists and is not a detector as starnet_d2 saved it, so it will not be "
                "overwritten. Move it away, or choose another name."
            ) from None


def save_detector(path: PathLike, detector: SavedDetector) -> None:
    require_replaceable(path)
    examples = detector.examples
    content = {
        "settings": model_settings(detector.cfg),
        "model": detector.weights,
        "classes": detector.classes,
        "supports": [list(map(_pack, photos)) for photos in examples.classes],
        "unwanted": list(map(_pack, examples.unwanted)),
        "unlabelled": list(map(_pack, examples.unlabelled)),
    }
    save_tensors(path, content, "detector")


def load_detector(path: PathLike) -> SavedDetector:
    content = load_stored(path, "detector")
    try:
        groups = [*content["supports"], content["unwanted"], content["unlabelled"]]
        *supports, unwanted, unlabelled = [list(map(_unpack, group)) for group in groups]
        classes = [str(name) for name, _ in zip(content["classes"], supports, strict=True)]
        cfg = stored_config(content["settings"])
        return SavedDetector(
            cfg, content["model"], classes, Examples(supports, unwanted, unlabelled)
        )
    except (KeyError, TypeError, AttributeError, ValueError):
        raise InputError(f"{path} is damaged. Copy it again, or make it anew.") from None


def write_composer(file: IO[bytes], composer: Composer) -> None:
    examples = [list(map(_pack, photos)) for photos in composer.examples]
    write_tensors(file, {**vars(composer), "examples": examples}, "composer")


def load_composer(path: PathLike) -> Composer:
    content = load_stored(path, "composer")
    try:
        content["examples"] = [list(map(_unpack, photos)) for photos in content["examples"]]
        return Composer(**{field.name: content[field.name] for field in fields(Composer)})
    except (KeyError, TypeError, AttributeError, ValueError):
        raise InputError(f"{path} is damaged. Copy it again, or make it anew.") from None
