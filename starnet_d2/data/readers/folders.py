"""A folder for each class, at the top or below `train/`, `val/` and `test/`."""

import re
from pathlib import Path

from ...errors import InputError
from ..listing import is_photo
from .collector import Collector, Thing, class_name
from .tree import Tree, is_part_name, part_named


def find(tree: Tree) -> list[str]:
    return [photo for photo in tree.photos if len(tree.steps(photo)) > 1]


def refuse_unread_labels(tree: Tree) -> None:
    """Folder names are no classes where there are labels that we could not make out."""
    for file in tree.ending(".txt", ".json", ".jsonl", ".ndjson", ".xml", ".mat", ".yaml", ".yml"):
        words = (
            re.findall(r"[^\s\"'<>,/\\]+", tree.start(file))
            if "json" in Path(file).suffix or file.endswith(".xml")
            else []
        )
        names = [Path(file).stem, *(Path(word).stem for word in words if is_photo(word))]
        if any(name.lower() in tree.stems for name in names):
            raise InputError(
                f"{file} seems to hold labels, in a layout that is not known. YOLO's need "
                "classes.txt or data.yaml. Export them as COCO, VOC or YOLO; or to take the "
                "folders' names for the classes, pass --layout folders (`layout=` in Python)."
            )


def read(tree: Tree, sources: list[str], collector: Collector) -> None:
    tops = {tree.steps(photo)[0] for photo in sources}
    # `train` is also a class of vehicle, so parts are parts only if every folder is one.
    depth = int(all(map(is_part_name, tops)))
    if {tree.steps(photo)[depth].lower() for photo in sources} <= {"images", "jpegimages"}:
        raise InputError(
            f"{tree.root} holds photos, but no label file that can be read. Add one (data.yaml "
            "for YOLO), or check that it is not empty."
        )
    for photo in tree.photos:
        steps = tree.steps(photo)
        if len(steps) < depth + 2:
            collector.dropped["photos outside a class folder"] += 1
        else:
            part = part_named(steps[0]) if depth else None
            collector.add(part or "all", photo, [Thing(class_name(steps[depth]))])
