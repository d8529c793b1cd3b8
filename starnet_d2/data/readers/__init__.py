"""One reader for each layout, all giving the same records.

A reader has `find(tree)`, which lists the label files that look like its own, and
`read(tree, sources, collector)`.
"""

import os
from pathlib import Path
from types import ModuleType

from ...errors import InputError, listing
from ...files import PathLike
from ..records import Dataset
from . import coco, cub, folders, imagenet_loc, table, voc, yolo
from .collector import Collector
from .tree import Tree

LAYOUTS: dict[str, ModuleType] = {
    "coco": coco,
    "voc": voc,
    "yolo": yolo,
    "csv": table,
    "cub": cub,
    "imagenet-loc": imagenet_loc,
    "folders": folders,
}
_BY_SUFFIX = {".json": coco, ".yaml": yolo, ".yml": yolo, ".csv": table, ".tsv": table}


def _of_folder(tree: Tree, layout: str | None) -> tuple[ModuleType, list[str]]:
    names = [layout] if layout else [name for name in LAYOUTS if name != "folders"]
    found = {name: sources for name in names if (sources := LAYOUTS[name].find(tree))}
    if "imagenet-loc" in found:  # It holds VOC XML, and may come with CSV copies of it.
        found = {"imagenet-loc": found["imagenet-loc"]}
    if len(found) > 1:
        kinds = listing(f"{name} ({sources[0]})" for name, sources in found.items())
        raise InputError(
            f"{tree.root} holds labels in more than one layout: {kinds}. Choose one with "
            "--layout (`layout=` in Python), or move the others away."
        )
    if found:
        [(name, sources)] = found.items()
        return LAYOUTS[name], sources
    if layout is None and (sources := folders.find(tree)):
        return folders, sources
    raise InputError(
        f"{tree.root} holds no labels in a layout that can be read "
        f"({layout or listing(LAYOUTS)}). Check the path."
    )


def read_dataset(path: PathLike, layout: str | None = None) -> dict[str, Dataset]:
    """The parts ("train", "val", "test", or "all") of a dataset's folder or label file."""
    if layout is not None and layout not in LAYOUTS:
        raise InputError(f"There is no layout {layout!r}. Choose from {listing(LAYOUTS)}.")
    location = Path(os.path.abspath(Path(path).expanduser()))
    if location.is_dir():
        tree = Tree(location)
        reader, sources = _of_folder(tree, layout)
    elif not location.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    elif layout or location.suffix.lower() in _BY_SUFFIX:
        reader = LAYOUTS[layout] if layout else _BY_SUFFIX[location.suffix.lower()]
        tree, sources = Tree(location.parent), [str(location)]
        if not tree.photos and reader is not yolo:  # As in `annotations/instances.json`.
            tree = Tree(location.parent.parent)
    else:
        raise InputError(
            f"{path} is not a dataset. Give its folder, or a {listing(_BY_SUFFIX)} label file."
        )
    collector = Collector(os.fspath(path))
    reader.read(tree, sources, collector)
    return collector.finish()
