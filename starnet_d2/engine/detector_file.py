"""Saved detectors and composers: a model's settings and weights, and what it keeps of photos."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import IO, Any, NamedTuple

import torch
import yaml
from detectron2.config import CfgNode

from ..composition.composer import Composer
from ..config import load_config
from ..errors import InputError
from ..files import PathLike, load_stored, save_tensors, write_tensors
from ..modeling import StarNet
from ..modeling.fitting import Fitted
from ..modeling.locator import Located
from ..modeling.photo import Examples, Marks, Support
from ..modeling.scale import Extent
from ..modeling.structures import Objects
from .migrations import current_settings, migrated

# What makes the model. The rest is of one machine or one run, and may name modules to import.
_STORED = (
    *("MODEL.META_ARCHITECTURE", "MODEL.BACKBONE.NAME", "MODEL.PIXEL_MEAN", "MODEL.PIXEL_STD"),
    *(f"MODEL.RESNET12.{key}" for key in ("WIDTHS", "STRIDES", "DROPOUT", "PROJECTION")),
    *(
        "MODEL.TIMM.",
        "MODEL.RESNETS.",
        "MODEL.FPN.",
        "MODEL.STARNET.",
        "MODEL.BOXES.",
        "MODEL.PROTOTYPE.",
    ),
    *("MODEL.VOTES.", "MODEL.LOCATOR.", "MODEL.DINOV2.NAME", "TEST.DETECTIONS_PER_IMAGE"),
    *("INPUT.SIZE", "INPUT.KEEP_ASPECT", "INPUT.FORMAT", "INPUT.LEAST_OBJECT"),
    *("INPUT.MOSAIC", "MODEL.LEARNED_CLASSES"),
)


class SavedDetector(NamedTuple):
    cfg: CfgNode
    weights: dict[str, torch.Tensor]
    classes: list[str]
    examples: Examples
    #: From `pack_fitted`, or None if it is to be fitted again.
    fitted: dict[str, Any] | None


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
        kept = ("PROTOTYPE", "VOTES")  # The model cannot be built without the files that they name.
        return {k: dict(v) if k in kept else without_folders(v) for k, v in settings.items()}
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
    return load_config(None, [*current_settings(settings), "MODEL.WEIGHTS", str(path)])


def _pack_photos(groups: Sequence[Sequence[Support]]) -> dict[str, Any]:
    """Each photo once, and each group as their numbers."""
    photos = {photo.digest: photo for group in groups for photo in group}
    numbers = {digest: number for number, digest in enumerate(photos)}
    packed = [
        {
            "size": list(photo.size),
            "name": photo.name,
            "jpeg": torch.frombuffer(bytearray(photo.jpeg), dtype=torch.uint8),
            "boxes": photo.marks.objects.boxes,
            "labels": photo.marks.objects.labels,
            "checked": photo.marks.checked,
        }
        for photo in photos.values()
    ]
    return {"photos": packed, "groups": [[numbers[p.digest] for p in group] for group in groups]}


def _unpack_photos(content: dict[str, Any]) -> list[list[Support]]:
    def unpack(photo: dict[str, Any]) -> Support:
        objects = Objects(photo["boxes"], photo["labels"], torch.ones(len(photo["labels"])))
        jpeg = photo["jpeg"].numpy().tobytes()
        return Support(tuple(photo["size"]), jpeg, photo["name"], Marks(objects, photo["checked"]))

    photos = list(map(unpack, content["photos"]))
    return [[photos[number] for number in group] for group in content["groups"]]


def pack_fitted(fitted: Fitted, model: StarNet) -> dict[str, Any]:
    return {
        "located": [[[*one.objects, one.doubtful] for one in own] for own in fitted.located],
        "extents": list(map(list, fitted.scale.extents)),
        "decoder": None if fitted.decoder is model.decoder else fitted.decoder.state_dict(),
        "value": vars(fitted.value),
        "midpoints": fitted.midpoints,
    }


def unpack_fitted(packed: dict[str, Any], model: StarNet, examples: Examples) -> Fitted:
    state = packed["decoder"]
    decoder = model.decoder if state is None else model.decoder.restored(state)
    located = [[Located(Objects(*one[:-1]), one[-1]) for one in own] for own in packed["located"]]
    parts = {
        key: part if part is None else part.to(model.device)
        for key, part in packed["value"].items()
    }
    value = model.scorer.Value(**parts)
    scale = model.scale(Extent(*one) for one in packed["extents"])
    return Fitted(examples, located, scale, decoder, value, packed["midpoints"])


@contextmanager
def _reading(path: PathLike, kind: str) -> Iterator[dict[str, Any]]:
    content = load_stored(path, kind)
    try:
        yield migrated(content)
    except (LookupError, TypeError, AttributeError, ValueError, OSError):
        raise InputError(f"{path} is damaged. Copy it again, or make it anew.") from None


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
    content = {
        "settings": model_settings(detector.cfg),
        "model": detector.weights,
        "classes": detector.classes,
        "fitted": detector.fitted,
    }
    save_tensors(path, content | _pack_photos(detector.examples.groups), "detector")


def load_detector(path: PathLike) -> SavedDetector:
    with _reading(path, "detector") as content:
        examples = Examples.of(_unpack_photos(content))._replace(names=content["classes"])
        classes = [str(name) for name, _ in zip(content["classes"], examples.classes, strict=True)]
        cfg = stored_config(content["settings"])
        return SavedDetector(cfg, content["model"], classes, examples, content["fitted"])


def write_composer(file: IO[bytes], composer: Composer) -> None:
    content = {key: value for key, value in vars(composer).items() if key != "examples"}
    write_tensors(file, content | _pack_photos(composer.examples), "composer")


def load_composer(path: PathLike) -> Composer:
    with _reading(path, "composer") as content:
        content["examples"] = _unpack_photos(content)
        return Composer(**{field.name: content[field.name] for field in fields(Composer)})
