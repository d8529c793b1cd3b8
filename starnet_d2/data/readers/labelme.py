"""LabelMe: a JSON file of shapes and flags for each photo."""

import json
import math
import os
from pathlib import Path
from typing import Any

from .collector import Collector, Thing, class_name
from .shapes import Box, around, centred
from .tree import Tree, parsing, read_bytes

#: Their points lie on their outline, or for a mask at its corners.
_OUTLINES = ("rectangle", "oriented_rectangle", "rotation", "polygon", "line", "linestrip", "mask")


def find(tree: Tree) -> list[str]:
    """A photo's file that an export left empty or cut short counts too, and so is refused."""
    files = tree.ending(".json")
    if not (own := {file for file in files if '"shapes"' in tree.start(file)}):
        return []
    stems = {os.path.splitext(photo)[0] for photo in tree.photos}
    return [file for file in files if file in own or os.path.splitext(file)[0] in stems]


def _box(kind: str, points: list[Any]) -> Box:
    if kind == "circle":
        (x, y), edge = points
        return centred(x, y, *[2 * math.dist((x, y), edge)] * 2)
    if kind not in _OUTLINES:
        raise ValueError(f"the shape type {kind!r} is not known")
    return around(points)


def read(tree: Tree, sources: list[str], collector: Collector) -> None:
    for source in sources:
        with parsing(source, "LabelMe JSON"):
            content = json.loads(read_bytes(source))
            things = [Thing(class_name(n)) for n, on in (content.get("flags") or {}).items() if on]
            for shape in content["shapes"]:
                kind = shape.get("shape_type") or "polygon"
                if kind in ("point", "points"):
                    collector.drop_boxless(kind)
                    continue
                box = _box(kind, shape["points"])
                things.append(Thing(class_name(shape["label"]), box, bool(shape.get("difficult"))))
            size = int(content.get("imageHeight") or 0), int(content.get("imageWidth") or 0)
            photo = tree.twin(source, content.get("imagePath") or Path(source).stem)
        collector.add(tree.part_of(source), photo, things, size)
