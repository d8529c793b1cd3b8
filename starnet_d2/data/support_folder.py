"""A folder of supports: a folder of photos for each class."""

import os
from pathlib import Path

from ..errors import InputError, listing
from ..files import PathLike
from ..folder import STATE
from .listing import SUFFIXES, is_passed_over, list_photos
from .readers import label_files, read_dataset
from .readers.collector import class_name
from .readers.tree import Tree
from .records import merge


def require_photos_in(path: PathLike, what: str) -> list[str]:
    photos = list_photos(Path(path).expanduser())
    if not photos:
        raise InputError(
            f"{what} {path} holds no photo ({listing(SUFFIXES)}). Add some, or remove it."
        )
    return photos


def _is_output(folder: Path) -> bool:
    """A class's folder may hold our output too, but then it also holds photos."""
    return any(folder.rglob(STATE)) and not list_photos(folder)


def read_support_folder(
    path: PathLike, skip: list[PathLike], layout: str | None = None
) -> dict[str, list[str]]:
    """Each class's photos, by name. A folder with photos and no subfolder is one class.

    The folders in `skip` are no classes, even if they lie inside. Where there are label files,
    they name the classes, and the folders do not.
    """
    root = Path(path).expanduser()
    if not root.is_dir():
        raise InputError(
            f"{path} is not a folder. Give one that holds a folder of photos for each class."
        )
    skipped = {os.path.realpath(os.path.expanduser(other)) for other in skip}
    tree = Tree(Path(os.path.abspath(root)))
    if label_files(tree, layout) or layout not in (None, "folders"):
        parts = read_dataset(root, layout)
        dataset = merge([own for part, own in parts.items() if part != "test" or len(parts) == 1])
        shown = zip(dataset.classes, dataset.photos_of)
        return {n: [dataset.records[i]["file_name"] for i in own] for n, own in shown if own}
    entries = [e for e in root.iterdir() if os.path.realpath(e) not in skipped]
    folders = sorted(
        e for e in entries if e.is_dir() and not is_passed_over(e) and not _is_output(e)
    )
    loose = [
        Path(photo).name
        for photo in tree.photos
        if Path(photo).parent == tree.root and os.path.realpath(photo) not in skipped
    ]
    if not folders:
        return {class_name(root.resolve().name): require_photos_in(root, "The support folder")}
    if loose:
        raise InputError(
            f"{path} holds photos outside any class folder: {listing(loose, 5)}. Move each into "
            "the folder of its class."
        )
    classes: dict[str, list[str]] = {}
    for folder in folders:
        photos = require_photos_in(folder, "The class folder")
        classes.setdefault(class_name(folder.name.strip() or "unnamed"), []).extend(photos)
    return dict(sorted(classes.items()))
