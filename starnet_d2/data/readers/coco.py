"""COCO JSON: one file, or one for each part."""

import json
import os
from typing import Any

from .collector import Collector, Thing, checked_box, class_name
from .tree import Tree, parsing, read_bytes

# Opening every photo of a large set costs more than parsing its labels. Past this many, sizes
# are taken as stated until `records.verified` decodes the photos that a job uses.
MOST_PHOTOS_MEASURED = 2000
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")


def _looks_like_coco(path: str) -> bool:
    with open(path, "rb") as file:
        start = file.read(1 << 16).replace(b"\0", b"")
    return any(key in start for key in (b'"images"', b'"annotations"', b'"categories"'))


def find(tree: Tree) -> list[str]:
    return [
        file
        for file in tree.ending(".json")
        if not os.path.basename(file).startswith(_OTHER_TASKS) and _looks_like_coco(file)
    ]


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
            box = None
            if annotation.get("bbox"):
                x, y, width, height = map(float, annotation["bbox"])
                box = checked_box(x, y, x + width, y + height)
            crowd = annotation.get("iscrowd") in (1, "1")
            things[image].append(Thing(names[category], box, False, crowd))
        for key, entry in images.items():
            size = int(float(entry.get("height") or 0)), int(float(entry.get("width") or 0))
            photo = tree.photo(entry["file_name"], path)
            collector.add(part, photo, things[key], size, len(images) > MOST_PHOTOS_MEASURED)


def read(tree: Tree, sources: list[str], collector: Collector) -> None:
    for part, path in tree.one_for_each_part(sources).items():
        read_json(tree, collector, part, path)
