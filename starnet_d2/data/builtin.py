"""The benchmarks that are registered by name, below `$DETECTRON2_DATASETS`."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES

from ..errors import InputError
from .listing import walk
from .readers import coco, read_dataset, voc
from .readers.collector import Collector
from .readers.tree import Tree
from .records import Dataset, merge

VOC_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
)
VOC_NOVEL = {
    1: ("bird", "bus", "cow", "motorbike", "sofa"),
    2: ("aeroplane", "bottle", "cow", "horse", "sofa"),
    3: ("boat", "cat", "motorbike", "sheep", "sofa"),
}
#: Novel in no split, so that settings can be chosen on them.
VOC_TUNING = [name for name in VOC_CLASSES if not any(name in n for n in VOC_NOVEL.values())]
_COCO_SPELLING = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}
COCO_NOVEL = [_COCO_SPELLING.get(name, name) for name in VOC_CLASSES]
# ImageNet numbers its synsets in WordNet's order, so each kind of animal is a range.
_VOC_SYNSETS = (
    ("n01514668", "n01622779"),  # birds, from cock to great grey owl
    ("n01795545", "n01860187"),  # birds, from black grouse to black swan
    ("n02002556", "n02058221"),  # birds, from white stork to albatross
    ("n02085620", "n02113978"),  # dogs
    ("n02123045", "n02124075"),  # domestic cats
    ("n02389026", "n02389026"),  # sorrel horse
    ("n02403003", "n02403003"),  # ox
    ("n02412080", "n02415577"),  # ram and bighorn
)


class Builtin(NamedTuple):
    load: Callable[[], Dataset]
    #: Where its supports come from, if not from itself.
    support: str | None = None
    classes: list[str] | None = None


def datasets_root() -> Path:
    return Path(os.path.abspath(Path(os.getenv("DETECTRON2_DATASETS", "datasets")).expanduser()))


def _required(*steps: str) -> Path:
    path = datasets_root().joinpath(*steps)
    if not path.exists():
        fetch = "`python datasets/download_voc.py` fetches VOC. " if "VOC" in steps[0] else ""
        raise InputError(
            f"{path} is missing. {fetch}Set DETECTRON2_DATASETS to the folder that holds "
            f"{steps[0]}; datasets/README.md gives the layouts."
        )
    return path


@cache
def read_voc_split(image_set: Path) -> Dataset:
    """The photos that a file of `ImageSets/Main` lists, with VOC's own image ids."""
    root = image_set.parents[2]
    files = [file for folder in ("Annotations", "JPEGImages") for file in walk(root / folder)]
    collector = Collector(str(image_set))
    collector.metric = "voc2007" if "2007" in root.name else "voc2012"
    voc.read_image_set(Tree(root, files), collector, "all", str(image_set))
    dataset = collector.finish()["all"]
    return dataset.with_records(
        {**record, "image_id": Path(record["file_name"]).stem} for record in dataset.records
    )


def _voc(year: str, split: str, classes: list[str]) -> Dataset:
    if not year:
        years = ["2007", "2012"] if (datasets_root() / "VOC2012").is_dir() else ["2007"]
        return merge([_voc(year, split, classes) for year in years])
    image_set = _required(f"VOC{year}", "ImageSets", "Main", f"{split}.txt")
    return read_voc_split(image_set).with_classes(classes)


def _voc_builtins() -> Iterator[tuple[str, Builtin]]:
    groups = {"tuning": VOC_TUNING}
    for number, novel in VOC_NOVEL.items():
        base = [name for name in VOC_CLASSES if name not in novel]
        groups |= {f"base{number}": base, f"novel{number}": [*novel]}
        groups[f"all{number}"] = [*base, *novel]
    sources = {"test": "trainval", "val": "train"}
    for group, classes in groups.items():
        yield (
            f"voc_trainval_{group}",
            Builtin(partial(_voc, "", "trainval", classes), None, classes),
        )
        for year in ("2007", "2012"):
            for split in ("train", "val", "trainval", *(["test"] if year == "2007" else [])):
                support = f"voc_{year}_{sources[split]}_{group}" if split in sources else None
                load = partial(_voc, year, split, classes)
                yield f"voc_{year}_{split}_{group}", Builtin(load, support, classes)


def _coco(split: str, group: str) -> Dataset:
    labels = _required(
        "cocosplit", "datasplit", {"test": "5k.json"}.get(split, "trainvalno5k.json")
    )
    collector = Collector(str(labels))
    coco.read_json(Tree(_required("coco")), collector, "all", str(labels))
    dataset = collector.finish()["all"]
    # COCO's own order, which the rows of TFA's published checkpoints follow.
    order = {category["name"]: place for place, category in enumerate(COCO_CATEGORIES)}
    whole = sorted({*dataset.classes, *COCO_NOVEL}, key=lambda name: (order.get(name, -1), name))
    base = [name for name in whole if name not in COCO_NOVEL]
    groups = {"base": base, "novel": COCO_NOVEL, "all": whole}
    return dataset.with_classes(groups[group])


def _cub(part: str) -> Dataset:
    """Every second species trains, and the rest take turns: 100, 50 and 50 of the 200."""
    dataset = merge(list(read_dataset(_required("CUB_200_2011"), "cub").values()))
    turns = {"train": slice(0, None, 2), "val": slice(1, None, 4), "test": slice(3, None, 4)}
    return dataset.with_classes(dataset.classes[turns[part]]).without_other_photos()


def _split_by_class(folder: str, layout: str, part: str, without_voc: bool = False) -> Dataset:
    parts = read_dataset(_required(folder), layout)
    if part not in parts:
        raise InputError(
            f"{_required(folder)} has no {part} part. datasets/README.md gives the layout."
        )
    dataset = parts[part]
    classes = [name for name, photos in zip(dataset.classes, dataset.photos_of) if photos]
    if without_voc:
        classes = [c for c in classes if not any(a <= c[:9] <= b for a, b in _VOC_SYNSETS)]
    return dataset.with_classes(classes).without_other_photos()


def _builtins() -> Iterator[tuple[str, Builtin]]:
    yield from _voc_builtins()
    for group in ("base", "novel", "all"):
        train = f"coco_fewshot_trainval_{group}"
        yield train, Builtin(partial(_coco, "trainval", group))
        yield f"coco_fewshot_test_{group}", Builtin(partial(_coco, "test", group), train)
    imagenet = partial(_split_by_class, "imagenet_loc", "imagenet-loc")
    yield "imagenet_loc_fs_train_without_voc", Builtin(partial(imagenet, "train", True))
    for part in ("train", "val", "test"):
        yield f"cub_{part}", Builtin(partial(_cub, part))
        yield f"imagenet_loc_fs_{part}", Builtin(partial(imagenet, part))
        for name in ("mini_imagenet", "cifar_fs"):
            yield f"{name}_{part}", Builtin(partial(_split_by_class, name, "folders", part))


BUILTINS = dict(_builtins())


class Benchmark(NamedTuple):
    #: The dataset of the same photos that has both the base and the novel classes.
    whole: str
    novel: Sequence[str]


def few_shot_benchmark(name: str) -> Benchmark | None:
    """The split of VOC or COCO that a registered name belongs to."""
    match = re.fullmatch(r"(.*_)(?:base|novel|all)(\d?)", name)
    if name not in BUILTINS or not match:
        return None
    return Benchmark(
        f"{match[1]}all{match[2]}", VOC_NOVEL[int(match[2])] if match[2] else COCO_NOVEL
    )


def voc_metadata(name: str) -> dict[str, object]:
    """What Detectron2's `PascalVOCDetectionEvaluator` reads, where the dataset is of one year."""
    if not (match := re.fullmatch(r"voc_(\d{4})_([a-z]+)_.*", name)):
        return {}
    place = {"dirname": str(datasets_root() / f"VOC{match[1]}"), "split": match[2]}
    return {"evaluator_type": "pascal_voc", "year": int(match[1]), **place}


def load_builtin(name: str) -> Dataset:
    return replace(BUILTINS[name].load(), name=name)
