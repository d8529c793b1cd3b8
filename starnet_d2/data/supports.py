"""Supports as users give them: a folder for each class, a dataset, or a report's corrections."""

import json
import os
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError, listing
from ..files import PathLike
from ..folder import STATE
from .listing import SUFFIXES, is_passed_over, list_photos
from .readers import LABEL_SUFFIXES, label_files, read_dataset
from .readers.collector import class_name
from .readers.shapes import scaled, sized
from .readers.tree import Tree, parsing, read_bytes
from .records import Dataset, classes_in, drawn_boxes, merge
from .videos import frame_name, is_video, read_frames

#: How `report.html` describes the labels that it saves.
CORRECTIONS = "Corrected in a starnet_d2 report"
# A dataset is sampled: about so many photos in all, within these bounds for each class.
_SAMPLE, _FEWEST, _MOST = 200, 5, 50
_MOST_EMPTY = 20


class Given(NamedTuple):
    """A photo and what is said of it. With no class and no box, it shows what is not wanted."""

    photo: Any  # A file or an image
    classes: Sequence[str] = ()
    #: In shares of the photo. A box with no name holds none of the classes.
    boxes: Sequence[tuple[str | None, Sequence[float]]] = ()
    #: Whether every object of the classes has its box.
    checked: bool = False
    #: Whether it comes from a report, and the digest of the support that it is there, if any.
    corrected: bool = False
    digest: str = ""


def is_stored(path: PathLike) -> bool:
    """Whether this is a saved detector or composer, and not photos or their labels."""
    file = Path(path).expanduser()
    return file.is_file() and file.suffix.lower() not in LABEL_SUFFIXES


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


def _class_folders(root: Path, tree: Tree, skip: Sequence[PathLike]) -> list[Given]:
    skipped = {os.path.realpath(os.path.expanduser(other)) for other in skip}
    entries = [e for e in root.iterdir() if os.path.realpath(e) not in skipped]
    folders = [e for e in entries if e.is_dir() and not is_passed_over(e) and not _is_output(e)]
    loose = [
        p for p in tree.photos if Path(p).parent == tree.root and os.path.realpath(p) not in skipped
    ]
    if not folders:
        name = class_name(root.resolve().name)
        return [Given(photo, [name]) for photo in require_photos_in(root, "The support folder")]
    if loose:
        raise InputError(
            f"{root} holds photos outside any class folder: "
            f"{listing(map(os.path.basename, loose), 5)}. Move each into the folder of its class."
        )
    return [
        Given(photo, [name])
        for name, folder in sorted((class_name(f.name.strip() or "unnamed"), f) for f in folders)
        for photo in require_photos_in(folder, "The class folder")
    ]


def sampled(dataset: Dataset, boxes: bool) -> list[Given]:
    """The same photos every time. Without boxes, those that show one class come first."""
    rng, records = np.random.default_rng(0), dataset.records
    most = int(np.clip(_SAMPLE // len(dataset.classes), _FEWEST, _MOST))
    chosen: set[int] = set()
    for photos in sorted(dataset.photos_of, key=len):
        order = rng.permutation(photos).tolist()
        order.sort(key=lambda n: (n not in chosen, not boxes and len(classes_in(records[n])) > 1))
        chosen.update(order[:most])
    empty = [number for number, record in enumerate(records) if not classes_in(record)]
    chosen.update(rng.permutation(empty)[:_MOST_EMPTY].tolist())
    names = dataset.classes
    return [
        Given(
            record["file_name"],
            [names[label] for label in record["labels"]],
            [(names[label], box) for label, box in drawn_boxes(record)] if boxes else [],
        )
        for record in (records[number] for number in sorted(chosen))
    ]


def _frames(names: Sequence[str], near: Sequence[str]) -> dict[str, Any]:
    """Those of a report's photos that are frames of these videos."""
    wanted: dict[tuple[str, str], set[int]] = defaultdict(set)
    videos = [Path(os.path.abspath(file)).as_posix() for file in near if is_video(file)]
    for video, _, number in (name.rpartition(" frame ") for name in names):
        matches = [file for file in videos if file.endswith(f"/{video}")]
        if matches and number.isdecimal():
            wanted[video, min(matches, key=len)].add(int(number))
    return {
        frame_name(video, frame.number): frame.image
        for (video, file), numbers in wanted.items()
        for frame in islice(read_frames(file, numbers.__contains__), len(numbers))
    }


def _corrections(path: Path, near: Sequence[str]) -> list[Given]:
    """A browser saves them anywhere, so their photos are sought among the run's own as well."""
    tree = Tree(path.parent, [os.path.abspath(file) for file in near])
    with parsing(str(path), "COCO JSON"):
        content = json.loads(read_bytes(str(path)))
        names = {one["id"]: class_name(one["name"]) for one in content["categories"]}
        drawn: dict[int, list[Any]] = {image["id"]: [] for image in content["images"]}
        for one in content["annotations"]:
            drawn[one["image_id"]].append((names[one["category_id"]], one["bbox"]))
        given, frames = [], _frames([image["file_name"] for image in content["images"]], near)
        for image in content["images"]:
            boxes = [*drawn[image["id"]], *((None, box) for box in image.get("rejected", []))]
            shares = [
                (n, scaled(sized(*box), 1 / image["width"], 1 / image["height"]))
                for n, box in boxes
            ]
            photo, digest = frames.get(image["file_name"]), image.get("support", "")
            if not digest and not photo:
                photo = tree.find_photo(image["file_name"], str(path))
            copy = path.parent / "report_files" / Path(image.get("copy", "-")).name
            photo = photo or (str(copy) if copy.is_file() else None)
            if not photo and not digest:
                photo = Tree(path.parent).photo(image["file_name"], str(path))
            classes = sorted({name for name, _ in boxes if name})
            given.append(
                Given(
                    photo or image["file_name"],
                    classes,
                    shares,
                    bool(image.get("checked")),
                    True,
                    digest,
                )
            )
    return given


def read_supports(
    path: PathLike,
    skip: Sequence[PathLike] = (),
    layout: str | None = None,
    boxes: bool = True,
    near: Sequence[str] = (),
) -> list[Given]:
    """Label files name the classes, and where there are none, folders do. A folder with photos and
    no subfolder is one class. The folders in `skip` are no classes, even if they lie inside.
    """
    root = Path(path).expanduser()
    if root.is_dir():
        tree = Tree(Path(os.path.abspath(root)))
        if not label_files(tree, layout) and layout in (None, "folders"):
            return _class_folders(root, tree, skip)
    elif not root.is_file():
        raise InputError(
            f"{path} is not a folder. Give one that holds a folder of photos for each class, or "
            "a dataset."
        )
    elif CORRECTIONS in Tree.start(str(root))[:200]:
        given = _corrections(root.absolute(), near)
        return (
            given
            if boxes
            else [
                one._replace(boxes=(), checked=False) for one in given if one.classes or one.checked
            ]
        )
    parts = read_dataset(root, layout)
    return sampled(
        merge([own for part, own in parts.items() if part != "test" or len(parts) == 1]), boxes
    )
