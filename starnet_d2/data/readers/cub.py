"""CUB-200-2011, as published."""

import os
from pathlib import Path

from .collector import Collector, Thing, class_name
from .shapes import sized
from .tree import Tree, parsing, read_lines


def find(tree: Tree) -> list[str]:
    boxes = tree.ending(f"{os.sep}bounding_boxes.txt")
    return [file for file in boxes if Path(file).with_name("images.txt").is_file()]


def _by_photo(path: Path) -> dict[str, str]:
    with parsing(str(path), "CUB labels"):
        return dict(line.split(maxsplit=1) for line in read_lines(str(path)))


def read(tree: Tree, sources: list[str], collector: Collector) -> None:
    source = Path(sources[0])
    listed, split = source.with_name("images.txt"), source.with_name("train_test_split.txt")
    boxes = _by_photo(source)
    for_training = _by_photo(split) if split.is_file() else {}
    for number, name in _by_photo(listed).items():
        with parsing(str(source), "CUB labels"):
            box = sized(*boxes[number].split())
        photo = tree.photo(name, str(listed))
        part = {"1": "train", "0": "test"}.get(for_training.get(number, ""), "all")
        collector.add(part, photo, [Thing(class_name(Path(photo).parent.name), box)])
