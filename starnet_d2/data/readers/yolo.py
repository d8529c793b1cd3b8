"""YOLO: `data.yaml`, and a text file of boxes or polygons for each photo."""

import os
from pathlib import Path
from typing import Any

import yaml

from ...errors import InputError
from ..photos import Size, list_photos, read_header
from .collector import Collector, Thing, checked_box, class_name
from .tree import Tree, parsing, read_lines, read_text

MAX_YAML_BYTES = 1024**2


def find(tree: Tree) -> list[str]:
    files = tree.ending(".yaml", ".yml")
    return [file for file in files if b"names" in Path(file).read_bytes()[:MAX_YAML_BYTES]]


def _locate(entry: str, settings: dict[str, Any], source: str) -> Path:
    """A path of `data.yaml`, which often starts on another machine or one folder too high."""
    home = Path(source).parent
    stated = Path(settings.get("path", "").replace("\\", "/"), entry.replace("\\", "/"))
    tails = [Path(*stated.parts[start:]) for start in range(len(stated.parts))]
    # A copy of the dataset is to read its own files, so the stated path is tried last.
    local = [tail for tail in tails if not tail.is_absolute() and ".." not in tail.parts]
    for path in [*local, stated]:
        if (home / path).exists():
            return Path(os.path.abspath(home / path))
    raise InputError(f"{source} names {entry!r}, which is not in {home}. Correct the path.")


def _photos(entry: str, settings: dict[str, Any], source: str) -> list[str]:
    path = _locate(entry, settings, source)
    if path.is_dir():
        return list_photos(path)
    return [str(_locate(line, {}, str(path))) for line in read_lines(str(path))]


def _labels_of(photo: str) -> Path:
    before, found, after = photo.rpartition(f"{os.sep}images{os.sep}")
    apart = Path(before, "labels", after).with_suffix(".txt")
    return apart if found and apart.is_file() else Path(photo).with_suffix(".txt")


def _thing(line: str, names: dict[int, str], size: Size) -> Thing:
    label, *numbers = (float(word.replace(",", ".")) for word in line.split())
    if label not in names:
        raise ValueError(f"class {label:g} is not among the names in the YAML file")
    if len(numbers) in (4, 5):  # A fifth number is a confidence.
        x, y, width, height = numbers[:4]
        xs, ys = [x - width / 2, x + width / 2], [y - height / 2, y + height / 2]
    elif len(numbers) >= 6 and len(numbers) % 2 == 0:
        xs, ys = numbers[::2], numbers[1::2]
    else:
        raise ValueError(f"the line {line[:60]!r} is neither a box nor a polygon")
    if min(xs) > 2 or min(ys) > 2 or min(max(xs) - min(xs), max(ys) - min(ys)) > 2:
        raise ValueError(f"the line {line[:60]!r} is in pixels, not in fractions of the photo")
    box = checked_box(min(xs) * size[1], min(ys) * size[0], max(xs) * size[1], max(ys) * size[0])
    return Thing(names[int(label)], box)


def read(tree: Tree, sources: list[str], collector: Collector) -> None:
    if len(sources) > 1:
        raise InputError(f"{sources[0]} and {sources[1]} both list classes. Give the path of one.")
    source = sources[0]
    with parsing(source, "YOLO settings"):
        # BaseLoader leaves every value a string, so that classes named `no` or `010` survive.
        settings = yaml.load(read_text(source, MAX_YAML_BYTES), yaml.BaseLoader)
        listed = settings["names"]
        if isinstance(listed, str):
            raise ValueError("names is not a list")
        pairs = listed.items() if isinstance(listed, dict) else enumerate(listed)
        names = {int(number): class_name(name) for number, name in pairs}
        parts: dict[str, list[str]] = {}
        for part in ("train", "val", "test"):
            entries = settings.get(part, "")
            for entry in entries if isinstance(entries, list) else [entries]:
                if entry in ("", "null", "~"):
                    continue
                try:
                    parts.setdefault(part, []).extend(_photos(entry, settings, source))
                except InputError:  # Exports name all three parts, even those with no photo.
                    if part == "train":
                        raise
                    collector.dropped[f"{part} folders that {source} names but lacks"] += 1
    parts = {part: photos for part, photos in parts.items() if photos}
    if len({tuple(photos) for photos in parts.values()}) <= 1:
        parts = {"all": next(iter(parts.values()), tree.photos)}
    for part, photos in parts.items():
        for photo in dict.fromkeys(photos):
            labels = _labels_of(photo)
            size = read_header(photo)[0]
            with parsing(str(labels), "YOLO labels"):
                lines = read_lines(str(labels)) if labels.is_file() else []
                collector.add(part, photo, [_thing(line, names, size) for line in lines])
    for labels_file in tree.ending(".txt"):
        if "labels" in tree.steps(labels_file) and Path(labels_file).name != "classes.txt":
            tree.photo(Path(labels_file).stem, labels_file)
