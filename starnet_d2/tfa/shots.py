"""The few boxes that TFA is fine-tuned on: the benchmarks' published lists, or drawn photos."""

import json
from collections.abc import Collection
from pathlib import Path, PureWindowsPath

from ..data.episodes import draw_supports
from ..data.readers.tree import parsing, read_bytes, read_text
from ..data.records import Dataset, Record
from ..errors import InputError, listing

#: For each class, photos with the boxes that were given away.
Shots = list[list[Record]]


class ListsUnusable(InputError):
    """The message says what is lacking."""


def _listed(path: Path) -> dict[str, list[list[float]] | None]:
    """The stems of a list's photos, with the chosen boxes where the list names them."""
    if path.suffix == ".txt":
        lines = read_text(str(path)).splitlines()
        return {PureWindowsPath(line.strip()).stem: None for line in lines if line.strip()}
    with parsing(str(path), "COCO JSON"):
        content = json.loads(read_bytes(str(path)))
        return {
            Path(image["file_name"]).stem: [
                [x, y, x + width, y + height]
                for one in content["annotations"]
                if one["image_id"] == image["id"]
                for x, y, width, height in [map(float, one["bbox"])]
            ]
            for image in content["images"]
        }


def published_shots(dataset: Dataset, root: Path, shots: int, draw: int) -> Shots:
    """Exactly `shots` boxes of each class. As in TFA, a photo's other objects go unlabelled."""
    is_voc = dataset.metric != "coco"
    folder = root / ("vocsplit" if is_voc else "cocosplit") / (f"seed{draw}" if draw else "")
    pattern = "box_{}shot_{}_train.txt" if is_voc else "full_box_{}shot_{}_trainval.json"
    paths = [folder / pattern.format(shots, name) for name in dataset.classes]
    if absent := [path for path in paths if not path.is_file()]:
        raise ListsUnusable(f"The published shot list {absent[0]} is missing.")
    lists = list(map(_listed, paths))
    photos = {Path(record["file_name"]).stem: record for record in dataset.records}
    stems = {stem for listed in lists for stem in listed}
    if lacking := sorted(stems - set(photos)):
        sets = {("VOC2012" if "_" in s else "VOC2007") if is_voc else "COCO 2014" for s in lacking}
        raise ListsUnusable(
            f"{len(lacking)} of the {len(stems)} photos in the published {shots}-shot lists "
            f"are from {' and '.join(sorted(sets))} and not in {dataset.name}: "
            f"{listing(lacking, 2)}."
        )
    chosen: Shots = []
    for label, (path, listed) in enumerate(zip(paths, lists)):
        records, left = [], shots
        for stem, boxes in listed.items():
            own = [one for one in photos[stem]["annotations"] if one["category_id"] == label]
            if boxes is not None and own:
                own = [{**own[0], "bbox": box, "iscrowd": 0} for box in boxes]
            if own[:left]:
                records.append({**photos[stem], "annotations": own[:left]})
                left -= len(own[:left])
        if left:
            raise ListsUnusable(f"The photos of {path} hold {shots - left} boxes, not {shots}.")
        chosen.append(records)
    return chosen


def drawn_shots(dataset: Dataset, novel: Collection[str], shots: int, draw: int) -> Shots:
    """`shots` photos of each class, with all their boxes.

    The novel classes' are the supports that StarNet gets from the same draw. The base classes'
    photos give away no further novel box.
    """
    whole = {record["file_name"]: record for record in dataset.records}
    few = dataset.with_classes([name for name in dataset.classes if name in novel])
    supports = dict(zip(few.classes, draw_supports(few, shots, draw)))
    taken = {record["file_name"] for photos in supports.values() for record in photos}

    def given(record: Record) -> Record:
        own = whole[record["file_name"]]
        if own["file_name"] in taken:
            return own
        objects = [o for o in own["annotations"] if dataset.classes[o["category_id"]] not in novel]
        return {**own, "annotations": objects}

    drawn = zip(dataset.classes, draw_supports(dataset, shots, draw))
    return [list(map(given, supports.get(name, photos))) for name, photos in drawn]


def as_dataset(dataset: Dataset, shots: Shots) -> Dataset:
    """The records to fine-tune on. A photo that two classes drew is there once."""
    distinct = {(r["file_name"], repr(r["annotations"])): r for photos in shots for r in photos}
    return dataset.with_records(distinct.values())
