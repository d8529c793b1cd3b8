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
from . import coco, cub, cvat, folders, imagenet_loc, label_studio, labelme, table, voc, yolo
from .collector import Collector
from .tree import Tree

READERS: dict[str, ModuleType] = {
    "coco": coco,
    "voc": voc,
    "yolo": yolo,
    "csv": table,
    "labelme": labelme,
    "cvat": cvat,
    "label-studio": label_studio,
    "cub": cub,
    "imagenet-loc": imagenet_loc,
    "folders": folders,
}
#: What a file that is given by its path may be. The first is taken if none recognises it.
_BY_SUFFIX = {
    ".json": [coco, label_studio, labelme],
    ".xml": [voc, cvat],
    **{suffix: [yolo] for suffix in (".yaml", ".yml", ".data", ".names")},
    **{suffix: [table] for suffix in (".csv", ".tsv")},
}

LABEL_SUFFIXES = tuple(_BY_SUFFIX)


def _reader(layout: str) -> ModuleType:
    if layout not in READERS:
        raise InputError(f"There is no layout {layout!r}. Choose from {listing(READERS)}.")
    return READERS[layout]


def label_files(tree: Tree, layout: str | None = None) -> dict[str, list[str]]:
    """The label files of each layout that has any. Empty where folders' names are the labels."""
    named = {layout: _reader(layout)} if layout else READERS
    names = [name for name in named if name != "folders"]
    found = {name: sources for name in names if (sources := READERS[name].find(tree))}
    if not found and layout is None:
        folders.refuse_unread_labels(tree)
    return found


def _of_folder(tree: Tree, layout: str | None) -> tuple[ModuleType, list[str]]:
    found = label_files(tree, layout)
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
        return READERS[name], sources
    if layout in (None, "folders") and (sources := folders.find(tree)):
        return folders, sources
    raise InputError(
        f"{tree.root} holds no labels in a layout that can be read "
        f"({layout or listing(READERS)}). Check the path."
    )


def read_dataset(path: PathLike, layout: str | None = None) -> dict[str, Dataset]:
    """The parts ("train", "val", "test", or "all") of a dataset's folder or label file."""
    location = Path(os.path.abspath(Path(path).expanduser()))
    if location.is_dir():
        tree = Tree(location)
        reader, sources = _of_folder(tree, layout)
    elif not location.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    elif layout or location.suffix.lower() in _BY_SUFFIX:
        alone = Tree(location.parent, [str(location)])
        readers = [_reader(layout)] if layout else _BY_SUFFIX[location.suffix.lower()]
        reader = next((reader for reader in readers if reader.find(alone)), readers[0])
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
