"""A generated dataset of cluttered scenes, for the demo and the tests."""

import colorsys
import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from ..files import PathLike, write_text

_HUES = {"red": 0.0, "yellow": 0.15, "green": 0.33, "cyan": 0.5, "blue": 0.64, "pink": 0.85}
_PATTERNS = ("plain", "striped", "dotted", "ringed")
#: Every class is a coloured, patterned disc, named like "red striped".
CLASSES = [f"{hue} {pattern}" for hue, pattern in itertools.product(_HUES, _PATTERNS)]
#: Each has a colour and a pattern that training sees, but never together.
NOVEL = ["red striped", "yellow dotted", "green ringed", "blue plain", "pink striped"]
BASE = [name for name in CLASSES if name not in NOVEL]

_SIDE = 128


def _colour(hue: float, saturation: float, value: float) -> tuple[int, ...]:
    return tuple(
        round(255 * channel) for channel in colorsys.hsv_to_rgb(hue % 1, saturation, value)
    )


def _disc(name: str, side: int, rng: np.random.Generator) -> Image.Image:
    hue, pattern = name.split()
    y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]  # type: ignore[misc]
    marks = {
        "plain": np.zeros_like(x, dtype=bool),
        "striped": np.sin(11 * x) > 0.3,
        "dotted": np.cos(9 * x) + np.cos(9 * y) > 0.9,
        "ringed": np.sin(16 * np.hypot(x, y)) > 0.3,
    }[pattern]
    colour = _colour(_HUES[hue] + rng.uniform(-0.02, 0.02), 0.9, rng.uniform(0.75, 1))
    pixels = np.where(marks[..., None], 255, colour)
    return Image.fromarray(np.dstack([pixels, 255 * (np.hypot(x, y) <= 1)]).astype(np.uint8))


def _scene(names: Sequence[str], rng: np.random.Generator) -> tuple[Image.Image, list[list[int]]]:
    width = _SIDE + int(rng.integers(0, 32))
    image = Image.new("RGB", (width, _SIDE), _colour(rng.random(), 0.25, rng.uniform(0.3, 0.8)))
    draw = ImageDraw.Draw(image)
    for _ in range(30):
        x, y = rng.integers(0, (width, _SIDE))
        points = [(int(x + dx), int(y + dy)) for dx, dy in rng.integers(-16, 16, (3, 2))]
        draw.polygon(points, _colour(rng.random(), rng.uniform(0, 0.6), rng.uniform(0.2, 0.9)))
    boxes = []
    # Each object has a column of its own, so that none hides another.
    column = width // len(names)
    for index, name in enumerate(names):
        side = int(rng.integers(40, 58))
        x, y = index * column + int(rng.integers(column - side)), int(rng.integers(_SIDE - side))
        disc = _disc(name, side, rng)
        image.paste(disc, (x, y), disc)
        boxes.append([x, y, side, side])
    return image, boxes


def write_scenes(
    folder: PathLike, classes: Sequence[str], photos_per_class: int, seed: int
) -> Path:
    """Write photos with one or two objects each, and a COCO file of their labels."""
    root, rng = Path(folder), np.random.default_rng(seed)
    root.mkdir(parents=True, exist_ok=True)
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for number in range(len(classes) * photos_per_class):
        labels = [number % len(classes), *rng.integers(len(classes), size=int(rng.random() < 0.25))]
        image, boxes = _scene([classes[label] for label in labels], rng)
        image.save(root / f"{number:05d}.jpg", quality=92)
        size = {"width": image.width, "height": image.height}
        images.append({"id": number, "file_name": f"{number:05d}.jpg", **size})
        for label, box in zip(labels, boxes):
            found = {"image_id": number, "category_id": int(label), "bbox": box}
            annotations.append({"id": len(annotations), **found})
    categories = [{"id": label, "name": name} for label, name in enumerate(classes)]
    content = {"images": images, "annotations": annotations, "categories": categories}
    write_text(root / "labels.json", json.dumps(content))
    return root
