"""Bringing what earlier releases stored up to today's format."""

import io
from typing import Any

import torch
from PIL import Image

from ..config import RETIRED_KEYS, load_config


def _photo_from_1(photo: dict[str, Any]) -> dict[str, Any]:
    """Its features and regions go, as they are made anew from its JPEG. So does any comment."""
    jpeg = photo["jpeg"]
    with Image.open(io.BytesIO(jpeg.numpy().tobytes()), formats=["JPEG"]) as image:
        if "comment" in image.info:
            image.save(buffer := io.BytesIO(), "JPEG", quality="keep", comment=b"")
            jpeg = torch.frombuffer(bytearray(buffer.getvalue()), dtype=torch.uint8)
    marks = {"boxes": torch.zeros(0, 4), "labels": torch.zeros(0, dtype=torch.long)}
    return {"size": photo["size"], "name": photo["name"], "jpeg": jpeg, "checked": False, **marks}


def _photos_from_1(groups: list[list[dict[str, Any]]]) -> dict[str, Any]:
    numbers = iter(range(sum(map(len, groups))))
    return {
        "photos": [_photo_from_1(photo) for group in groups for photo in group],
        "groups": [[next(numbers) for _ in group] for group in groups],
    }


def current_settings(settings: list[Any]) -> list[Any]:
    """A stored file's `KEY, VALUE, ...`, without the keys that no longer do anything."""
    old = dict(zip(settings[::2], settings[1::2]))
    if old.get("MODEL.STARNET.SCORER") == "PrototypeScorer" and "INPUT.MOSAIC" not in old:
        today = load_config("pretrained/default.yaml").INPUT
        old["INPUT.MOSAIC"] = today.MOSAIC
        # Where photos were enlarged for small objects, the scale is now chosen from the supports.
        old["INPUT.LEAST_OBJECT"] = today.LEAST_OBJECT * (old.get("MODEL.PROTOTYPE.ZOOM", 1) > 1)
    return [item for pair in old.items() if pair[0] not in RETIRED_KEYS for item in pair]


def migrated(content: dict[str, Any]) -> dict[str, Any]:
    """A detector or a composer, in the latest format."""
    content = content | {"settings": current_settings(content["settings"])}
    if content["format_version"] > 1:
        return content
    if content["kind"] == "composer":
        return content | _photos_from_1(content["examples"])
    groups = [*content["supports"], content["unwanted"], content["unlabelled"]]
    return content | _photos_from_1(groups) | {"fitted": None}
