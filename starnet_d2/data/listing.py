"""Finding the photos and other files below a folder."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..errors import InputError, listing
from ..files import PathLike
from ..folder import OUTPUT_MARK, STATE, read_ledger

logger = logging.getLogger(__name__)

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".avif"),
    *(".tif", ".tiff", ".bmp", ".heic", ".heif", ".jp2", ".pgm", ".ppm"),
)
#: Pictures that we cannot decode.
_UNREAD = (
    *(".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".raw", ".rw2"),
    *(".dcm", ".exr", ".fits", ".hdr", ".jxl", ".psd", ".svg", ".svs", ".tga"),
)
_LITTER = ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")
# What Ultralytics makes in `runs/`: plots, tables and copies of photos.
_RUNS = ("detect", "segment", "pose", "obb", "classify", "train", "val")


def is_litter(name: str) -> bool:
    """Whether a file or folder is hidden, or was left by a file manager."""
    return name.startswith(".") or name in _LITTER


def is_photo(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def is_passed_over(folder: PathLike, *roots: PathLike) -> bool:
    """Whether a folder is litter, a program's output, or a link back to above one of `roots`."""
    path = Path(folder)
    if is_litter(path.name) or os.path.exists(path / OUTPUT_MARK):
        return True
    if path.name == "runs" and any(os.path.isdir(path / task) for task in _RUNS):
        return True
    if not path.is_symlink():
        return False
    target = os.path.realpath(path)
    places = (
        way(root) for root in (path.parent, *roots) for way in (os.path.realpath, os.path.abspath)
    )
    return any(Path(place).is_relative_to(target) for place in places)


def walk(folder: PathLike) -> Iterator[str]:
    """Every file below a folder, in order, but for our own output. Each folder comes once.

    Links are followed last, so that a folder is known by its own name if it has one here.
    """
    seen: set[str] = set()
    found, starts = [], [os.fspath(folder)]
    for start in starts:
        for parent, folders, files in os.walk(start):
            real, prefix = os.path.realpath(parent), os.path.join(parent, "")
            if real in seen:
                folders.clear()
                continue
            ours = set(read_ledger(parent) if STATE in folders else ())
            # The labels that we wrote are read where their own folder is asked for.
            ours = ours if seen else set(filter(is_photo, ours))
            seen.add(real)
            folders[:] = sorted(f for f in folders if not is_passed_over(prefix + f, folder))
            starts += [prefix + name for name in folders if os.path.islink(prefix + name)]
            found.append((prefix, sorted(f for f in files if not is_litter(f) and f not in ours)))
    for prefix, names in sorted(found, key=lambda one: one[0].split(os.sep)):
        yield from (prefix + name for name in names)


def photos_among(files: Iterable[str], folder: PathLike) -> list[str]:
    """Pictures that we cannot decode are counted aloud."""
    files = list(files)
    if unread := Counter(Path(f).suffix.lower() for f in files if f.lower().endswith(_UNREAD)):
        counts = listing(f"{count} {suffix}" for suffix, count in unread.items())
        logger.warning("Passed over in %s: %s. Convert them to JPEG or PNG.", folder, counts)
    return list(filter(is_photo, files))


def list_photos(path: PathLike) -> list[str]:
    """The photos below a folder, or the one file that `path` names."""
    if os.path.isdir(path):
        return photos_among(walk(path), path)
    if not os.path.exists(path):
        raise InputError(f"{path} does not exist. Check the path.")
    return [os.fspath(path)]
