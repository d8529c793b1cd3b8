"""YOLO: a text file of boxes, polygons or poses for each photo, and a file of class names."""

import math
import os
import re
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from ...errors import InputError
from ..listing import is_photo, list_photos
from ..photos import Size, read_header
from .collector import Collector, Thing, class_name
from .shapes import around, centred, number, scaled
from .tree import Tree, is_part_name, known_part, parsing, part_named, read_lines, read_text

MAX_YAML_BYTES = 1024**2
_NAME_LISTS = (".names", f"{os.sep}classes.txt", "_darknet.labels")
#: Keys of Ultralytics' and Darknet's settings that name no part.
_NO_PARTS = ("path", "names", "download", "backup", "results", "labels", "eval", "map", "minival")
_LABEL_LINE = re.compile(r"\d+(\.0*)?(\s+[-+\d.,e]+){4,}\s*($|\n)")


def find(tree: Tree) -> list[str]:
    """Ultralytics' settings, or else Darknet's, or else lists of names that have labels."""
    for endings, sign in (
        ((".yaml", ".yml"), r"""(^|[{,]) *["']?names["']?\s*:"""),
        ((".data",), r"^names\s*="),
    ):
        if found := [f for f in tree.ending(*endings) if re.search(sign, tree.start(f), re.M)]:
            return found
    lists = tree.ending(*_NAME_LISTS)
    labels = (file for file in tree.ending(".txt") if Path(file).stem.lower() in tree.stems)
    return lists if lists and any(_LABEL_LINE.match(tree.start(file)) for file in labels) else []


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
    lines = read_lines(str(path))
    return [str(_locate(line, {}, str(path))) for line in lines if is_photo(line)]


def _parts(settings: dict[str, Any], source: str, collector: Collector) -> dict[str, list[str]]:
    parts: dict[str, list[str]] = {}
    for key, entries in settings.items():
        for entry in entries if isinstance(entries, list) else [entries]:
            if key in _NO_PARTS or not isinstance(entry, str) or entry in ("", "null", "~"):
                continue
            try:
                photos = _photos(entry, settings, source)
            except InputError:  # Exports name all three parts, even those with no photo.
                if part_named(key) == "train":
                    raise
                if part_named(key):
                    collector.dropped[f"{key} folders that {source} names but lacks"] += 1
                continue
            if photos:
                parts.setdefault(key, []).extend(photos)
    if len({tuple(photos) for photos in parts.values()}) == 1:
        return {"all": next(iter(parts.values()))}
    named: dict[str, list[str]] = {}
    for key, photos in parts.items():
        named.setdefault(known_part(key) or "all", []).extend(photos)
    return named


def _listed_names(path: str) -> dict[int, str]:
    """A blank line still takes a number."""
    lines = enumerate(read_text(path, MAX_YAML_BYTES).splitlines())
    return {label: class_name(line) for label, line in lines if line.strip()}


def _settings(source: str) -> tuple[dict[str, Any], dict[int, str]]:
    text = read_text(source, MAX_YAML_BYTES)
    if source.lower().endswith(".data"):
        settings = dict(re.findall(r"^\s*(\w+)\s*=\s*(.*?)\s*$", text, re.M))
        return settings, _listed_names(str(_locate(settings["names"], {}, source)))
    # BaseLoader leaves every value a string, so that classes named `no` or `010` survive.
    settings = yaml.load(text, yaml.BaseLoader)
    listed = settings["names"]
    if isinstance(listed, str):
        raise ValueError("names is not a list")
    pairs = listed.items() if isinstance(listed, dict) else enumerate(listed)
    return settings, {int(label): class_name(name) for label, name in pairs}


def _label_files(tree: Tree, photos: list[str], collector: Collector) -> dict[str, str]:
    """Each photo's labels: in `labels/` for its `images/`, beside it, or else found by name."""
    texts = {file.lower(): file for file in tree.ending(".txt")}
    found: dict[str, str] = {}
    for photo in photos:
        beside = os.path.splitext(photo)[0] + ".txt"
        apart = re.sub(r"(?i)(.*[/\\])images(?=[/\\])", r"\1labels", beside)
        for path in (apart, beside):
            if path.lower() in texts or os.path.isfile(path):
                found.setdefault(photo, texts.get(path.lower(), path))
    for file in sorted(set(texts.values()) - set(found.values())):
        if _LABEL_LINE.match(tree.start(file)):
            photo = tree.find_photo(Path(file).stem, file) or ""
            parts = {tree.part_of(file), tree.part_of(photo or file)} - {"all"}
            if not photo or len(parts) > 1 or found.setdefault(photo, file) != file:
                collector.dropped["label files with no photo"] += 1
    if outside := len(set(found) - set(photos)):
        collector.dropped["labelled photos that no part lists"] += outside
    return found


def _thing(line: str, names: dict[int, str], size: Size, keypoints: int) -> Thing:
    label, *numbers = map(number, line.split())
    if label not in names:
        raise ValueError(f"class {label:g} is not among the {len(names)} names")
    if keypoints and len(numbers) - keypoints in (4, 5):
        numbers = numbers[:4]
    if max(map(abs, numbers), default=0) >= 2:
        raise ValueError(
            f"the line {line[:60]!r} is not in fractions of the photo: it is in pixels, or has an "
            "angle, or has keypoints with no kpt_shape in data.yaml"
        )
    if len(numbers) in (4, 5):  # A fifth number is a confidence.
        box = centred(*numbers[:4])
    elif len(numbers) >= 6 and len(numbers) % 2 == 0 and not keypoints:
        box = around(zip(numbers[::2], numbers[1::2]))
    else:
        raise ValueError(f"the line {line[:60]!r} is not a box, a polygon or a pose of kpt_shape")
    return Thing(names[int(label)], scaled(box, size[1], size[0]))


def read(tree: Tree, sources: list[str], collector: Collector) -> None:
    names: dict[int, str] = {}
    parts, keypoints = {}, 0
    if not sources[0].lower().endswith(_NAME_LISTS):
        if len(sources) > 1:
            raise InputError(
                f"{sources[0]} and {sources[1]} both list classes. Give the path of one."
            )
        with parsing(sources[0], "YOLO settings"):
            settings, names = _settings(sources[0])
            parts = _parts(settings, sources[0], collector)
            keypoints = math.prod(map(int, settings.get("kpt_shape") or [0]))
    if not parts:
        lists = {
            Path(f).stem: f
            for f in tree.ending(".txt")
            if Path(f).parent == tree.root and is_part_name(Path(f).stem)
        }
        parts = _parts(lists, sources[0], collector)
    for photo in [] if parts else tree.photos:
        parts.setdefault(tree.part_of(photo), []).append(photo)

    @cache
    def names_in(folder: str) -> dict[int, str]:
        """LabelImg lists the names in each folder of labels, and each list has its own order."""
        nearest = max(sources, key=lambda s: (len(os.path.commonpath([s, folder])), -len(s)))
        return names or _listed_names(nearest)

    files = _label_files(tree, [photo for own in parts.values() for photo in own], collector)
    for part, photos in parts.items():
        for photo in dict.fromkeys(photos):
            size, file = read_header(photo)[0], files.get(photo, "")
            with parsing(file, "YOLO labels"):
                lines = read_lines(file) if file else []
                own = names_in(os.path.dirname(file)) if lines else {}
                collector.add(part, photo, [_thing(line, own, size, keypoints) for line in lines])
