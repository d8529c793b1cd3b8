"""A folder for each class, at the top or below `train/`, `val/` and `test/`."""

from ...errors import InputError
from .collector import Collector, Thing, class_name
from .tree import Tree, is_part_folder, part_named


def find(tree: Tree) -> list[str]:
    return [photo for photo in tree.photos if len(tree.steps(photo)) > 1]


def read(tree: Tree, sources: list[str], collector: Collector) -> None:
    tops = {tree.steps(photo)[0] for photo in sources}
    # `train` is also a class of vehicle, so parts are parts only if every folder is one.
    depth = int(all(map(is_part_folder, tops)))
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
