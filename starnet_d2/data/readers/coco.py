"""COCO JSON: one file, or one for each part."""

import json
import os
from typing import Any

from pycocotools import mask as masks

from .collector import Collector, Thing, class_name
from .shapes import Box, around, corners, sized, turned
from .tree import Tree, parsing, read_bytes

# Opening every photo of a large set costs more than parsing its labels. Past this many, sizes
# are taken as stated until `records.verified` decodes the photos that a job uses.
MOST_PHOTOS_MEASURED = 2000
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")


#: Keys of an annotation that say nothing of where its object is.
_IDLE = {"id", "image_id", "category_id", "area", "iscrowd", "score", "attributes", "ignore"}


def find(tree: Tree) -> list[str]:
    def is_coco(start: str) -> bool:
        # Label Studio writes a notes.json of categories alone beside its YOLO labels.
        return start.startswith("{") and (
            '"images"' in start
            or '"annotations"' in start
            or ('"categories"' in start and len(start) > 60_000)
        )

    files = (f for f in tree.ending(".json") if not os.path.basename(f).startswith(_OTHER_TASKS))
    return [file for file in files if is_coco(tree.start(file))]


def _box(annotation: dict[str, Any]) -> Box | None:
    """None for an image-level label."""
    if numbers := annotation.get("bbox"):
        mode = annotation.get("bbox_mode", 1)  # Detectron2's BoxMode
        if len(numbers) != 4 or mode not in (0, 1):
            raise ValueError(f"the bbox {numbers}, in bbox_mode {mode}, is not x, y, width, height")
        if annotation.get("angle"):
            raise ValueError("an annotation has an angle, whose unit and pivot are not known")
        attributes = annotation.get("attributes")
        angle = (attributes if isinstance(attributes, dict) else {}).get("rotation")
        return turned((sized if mode else corners)(*numbers), angle or annotation.get("rotation"))
    if isinstance(outline := annotation.get("segmentation"), dict):
        packed = isinstance(outline["counts"], str)
        return sized(
            *masks.toBbox(outline if packed else masks.frPyObjects(outline, *outline["size"]))
        )
    if outline:
        return around(point for own in outline for point in zip(own[::2], own[1::2], strict=True))
    if unknown := [
        k for k, v in annotation.items() if k not in _IDLE and isinstance(v, list | dict) and v
    ]:
        raise ValueError(f"an annotation has no bbox, and its {unknown[0]!r} is not understood")
    return None


def _by_id(entries: list[dict[str, Any]], kind: str) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for entry in entries:
        if found.setdefault(str(entry["id"]), entry) != entry:
            raise ValueError(f"two {kind} have the id {entry['id']}")
    return found


def read_json(tree: Tree, collector: Collector, part: str, path: str) -> None:
    with parsing(path, "COCO JSON"):
        content = json.loads(read_bytes(path))
        categories = _by_id(content["categories"], "categories")
        names = {
            key: class_name("" if category["name"] is None else str(category["name"]))
            for key, category in categories.items()
        }
        images = _by_id(content["images"], "images")
        things: dict[str, list[Thing]] = {key: [] for key in images}
        for annotation in content.get("annotations", []):
            image, category = str(annotation["image_id"]), str(annotation["category_id"])
            if image not in things:
                raise ValueError(f"an annotation has image_id {image}, which no image has")
            if category not in names:
                raise ValueError(f"an annotation has category_id {category}, which is not listed")
            ignored, crowd = (annotation.get(key) in (1, "1") for key in ("ignore", "iscrowd"))
            things[image].append(Thing(names[category], _box(annotation), ignored, crowd))
        for key, entry in images.items():
            size = int(float(entry.get("height") or 0)), int(float(entry.get("width") or 0))
            photo = tree.photo(entry["file_name"], path)
            collector.add(part, photo, things[key], size, len(images) > MOST_PHOTOS_MEASURED)


def read(tree: Tree, sources: list[str], collector: Collector) -> None:
    for part, path in tree.one_for_each_part(sources).items():
        read_json(tree, collector, part, path)
