"""A folder of supports: a folder of photos for each class."""

from pathlib import Path

from ..errors import InputError, listing
from ..files import PathLike
from .photos import OUTPUT_MARK, SUFFIXES, is_litter, is_photo, list_photos
from .readers.collector import class_name


def require_photos_in(path: PathLike, what: str) -> list[str]:
    photos = list_photos(Path(path).expanduser())
    if not photos:
        raise InputError(
            f"{what} {path} holds no photo ({listing(SUFFIXES)}). Add some, or remove it."
        )
    return photos


def read_support_folder(path: PathLike, skip: list[PathLike]) -> dict[str, list[str]]:
    """Each class's photos, by name. A folder with photos and no subfolder is one class.

    The folders in `skip` are no classes, even if they lie inside.
    """
    root = Path(path).expanduser()
    if not root.is_dir():
        raise InputError(
            f"{path} is not a folder. Give one that holds a folder of photos for each class."
        )
    skipped = {Path(other).expanduser().resolve() for other in skip}
    entries = [e for e in root.iterdir() if not is_litter(e.name) and e.resolve() not in skipped]
    folders = sorted(
        entry for entry in entries if entry.is_dir() and not (entry / OUTPUT_MARK).exists()
    )
    loose = sorted(entry.name for entry in entries if entry.is_file() and is_photo(entry.name))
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
