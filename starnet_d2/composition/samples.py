"""Photos of pairs: MIT-States, or any dataset whose class names are pairs."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch

from ..data.catalog import load_split
from ..data.episodes import held_out
from ..data.readers.tree import Tree, parsing, read_lines
from ..data.records import Dataset, is_ignored, verified
from ..errors import InputError
from ..files import PathLike
from .pairs import Pair, split_names, words

_TEST_SHARE = 0.25


class Sample(NamedTuple):
    file: str
    pair: Pair
    box: tuple[float, ...] | None = None


@dataclass(frozen=True)
class PairSet:
    train: list[Sample]
    test: list[Sample]
    #: The pairs that the dataset's own split files keep out of training.
    unseen: list[Pair] = field(default_factory=list)
    #: Class names of one word.
    left_out: list[str] = field(default_factory=list)

    def without(self, pairs: Sequence[Pair]) -> list[Sample]:
        """The training samples of all other pairs."""
        hidden = set(pairs)
        return [sample for sample in self.train if sample.pair not in hidden]


def split_by_photo(
    samples: Sequence[Sample], share: float, seed: int
) -> tuple[list[Sample], list[Sample]]:
    """Hold out a share of each pair's photos. A photo is never on both sides."""
    pairs = defaultdict(set)
    for sample in sorted(samples, key=lambda sample: sample.file):
        pairs[sample.file].add(sample.pair)
    files = list(pairs)
    held = {files[index] for index in held_out(list(pairs.values()), share, 1, seed)}
    return [s for s in samples if s.file not in held], [s for s in samples if s.file in held]


def _mit_states(split: Path) -> PairSet:
    """`split` is a folder of `*_pairs.txt`, beside `images/` and, for some, a metadata file."""

    def listed(part: str) -> list[Pair]:
        path = str(split / f"{part}_pairs.txt")
        with parsing(path, "a list of pairs"):
            return [Pair(*(" ".join(words(w)) for w in line.split())) for line in read_lines(path)]

    seen, tested = listed("train"), listed("test")
    unseen = sorted(set(tested) - set(seen))
    by_name = {str(pair): pair for pair in seen + tested}
    tree = Tree(split.parent / "images")
    named = ((photo, " ".join(words(Path(photo).parent.name))) for photo in tree.photos)
    samples = [Sample(photo, by_name[name]) for photo, name in named if name in by_name]
    metadata = split.with_name(f"metadata_{split.name}.t7")
    if not metadata.is_file():
        return PairSet(*split_by_photo(samples, _TEST_SHARE, 0), unseen)
    with parsing(str(metadata), "MIT-States metadata"):
        entries = torch.load(metadata, weights_only=True)
        parts = {tuple(words(entry["image"])): entry["set"] for entry in entries}
    keys = [tuple(words("/".join(tree.steps(sample.file)))) for sample in samples]
    train, test = (
        [s for s, key in zip(samples, keys) if parts.get(key) == p] for p in ("train", "test")
    )
    return PairSet(train, test, unseen)


def _samples(dataset: Dataset, pairs: dict[str, Pair]) -> list[Sample]:
    dataset = dataset.with_classes(list(pairs))
    by_label = list(pairs.values())
    if not dataset.has_boxes:
        return [
            Sample(r["file_name"], by_label[label])
            for r in dataset.records
            for label in r["labels"]
        ]
    return [
        Sample(record["file_name"], by_label[one["category_id"]], tuple(one["bbox"]))
        for record in verified([dataset])[0].records
        for one in record["annotations"]
        if not is_ignored(one)
    ]


def load_pairs(source: PathLike, layout: str | None = None, hints: Sequence[str] = ()) -> PairSet:
    """Objects with boxes are cropped by them. Without a test part, photos are held out."""
    root = Path(os.path.abspath(Path(source).expanduser()))
    for split in (root, root / "compositional-split-natural", root / "compositional-split"):
        if (split / "train_pairs.txt").is_file():
            return _mit_states(split)
    training, testing = load_split(source, layout)
    pairs = split_names(testing.classes, hints)
    if len(set(pairs.values())) < 2:
        raise InputError(
            f'The class names of {source} are not pairs. Name them like "red tomato", '
            '"red_tomato" or "red-tomato".'
        )
    left_out = [name for name in testing.classes if name not in pairs]
    if training is testing:
        return PairSet(*split_by_photo(_samples(testing, pairs), _TEST_SHARE, 0), [], left_out)
    return PairSet(_samples(training, pairs), _samples(testing, pairs), [], left_out)
