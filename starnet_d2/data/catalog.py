"""From a name in `DatasetCatalog`, or a path, to a dataset."""

import difflib
import importlib
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from detectron2.data import DatasetCatalog, MetadataCatalog

from ..errors import InputError, listing
from ..files import PathLike
from .builtin import BUILTINS, load_builtin, read_voc_split, voc_metadata
from .listing import list_photos
from .readers import read_dataset
from .records import Dataset, adopt, merge

#: The parts of the datasets that we registered, by name.
_REGISTERED: dict[str, Callable[[], dict[str, Dataset]]] = {}


class Split(NamedTuple):
    """Where supports come from, and what is scored. With no training part they are the same."""

    support: Dataset
    test: Dataset


def _register(name: str, load: Callable[[], Dataset], **metadata: object) -> None:
    def records() -> list[dict]:
        dataset = load()
        MetadataCatalog.get(name).set(thing_classes=dataset.classes)
        return dataset.records

    DatasetCatalog.register(name, records)
    metadata = {"evaluator_type": "coco", **metadata}
    MetadataCatalog.get(name).set(**{k: v for k, v in metadata.items() if v is not None})


def register_dataset(name: str, path: PathLike, layout: str | None = None) -> None:
    """Register a dataset's folder or label file, in any layout that we read.

    `name` holds every photo. A dataset with parts also gets `name_train`, `name_val` and
    `name_test`.
    """
    if name in DatasetCatalog:
        raise InputError(f"A dataset named {name!r} is registered already. Choose another name.")
    parts = read_dataset(path, layout)
    entries = {name: parts}
    if len(parts) > 1:
        entries |= {f"{name}_{part}": {"all": dataset} for part, dataset in parts.items()}
    for entry, content in entries.items():
        _REGISTERED[entry] = content.copy
        whole = merge(list(content.values()))
        scored = entry != name and "train" in parts and whole is not parts["train"]
        _register(
            entry,
            lambda whole=whole: whole,  # type: ignore[misc]
            thing_classes=whole.classes,
            support_dataset=f"{name}_train" if scored else None,
        )


@cache
def register_builtins() -> None:
    for name, builtin in BUILTINS.items():
        if name not in DatasetCatalog:
            _REGISTERED[name] = lambda name=name: {"all": load_builtin(name)}  # type: ignore[misc]
            _register(
                name,
                builtin.load,
                thing_classes=builtin.classes,
                support_dataset=builtin.support,
                **voc_metadata(name),
            )


def import_modules(names: Sequence[str]) -> None:
    """Import the user's modules, which register datasets. The working folder is searched last."""
    if names and os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    for name in names:
        try:
            importlib.import_module(name)
        except ModuleNotFoundError as error:
            raise InputError(
                f"DATASETS.MODULES names {name!r}, but there is {str(error).lower()}. Give a "
                "module name, without .py, that is in the working folder or on PYTHONPATH."
            ) from None


def _from_catalog(name: str) -> Dataset:
    """A dataset that someone else registered."""
    metadata = MetadataCatalog.get(name)
    as_voc = all(metadata.get(key) for key in ("dirname", "split", "year"))  # register_pascal_voc
    is_voc = as_voc or metadata.get("evaluator_type") == "pascal_voc"
    try:
        if as_voc:  # Detectron2 0.6 cannot run its own VOC loader.
            image_set = Path(metadata.dirname, "ImageSets", "Main", f"{metadata.split}.txt")
            dataset = read_voc_split(Path(os.path.abspath(image_set)))
            return replace(dataset.with_classes(metadata.thing_classes), name=name)
        records = [adopt(record) for record in DatasetCatalog.get(name)]
    except FileNotFoundError as error:
        raise InputError(
            f"The dataset {name!r} needs {error.filename}, which is missing. "
            "Check DETECTRON2_DATASETS, or the path that it was registered with."
        ) from None
    classes = list(metadata.get("thing_classes") or [])
    used = {label for record in records for label in record["labels"] + record["unsure_labels"]}
    if not classes or not used <= set(range(len(classes))):
        raise InputError(
            f"The dataset {name!r} has labels without a class name. Set "
            f"MetadataCatalog.get({name!r}).thing_classes, and count labels from 0."
        )
    return Dataset(name, classes, records, "voc2007" if is_voc else "coco")


def load_parts(source: PathLike, layout: str | None = None) -> dict[str, Dataset]:
    register_builtins()
    name = os.fspath(source)
    if name in DatasetCatalog:
        return _REGISTERED[name]() if name in _REGISTERED else {"all": _from_catalog(name)}
    if not Path(name).expanduser().exists():
        close = difflib.get_close_matches(name, DatasetCatalog.list())
        raise InputError(
            f"{name} is neither a path that exists nor a name in DatasetCatalog. "
            + (f"Close names: {listing(close)}. " if close else "")
            + "For a dataset of your own, give its path, or list the module that registers it "
            "in DATASETS.MODULES."
        )
    return read_dataset(name, layout)


def split_of(parts: dict[str, Dataset]) -> Split:
    """Score the test part, or else the validation part; draw supports from the training part."""
    scored = next((part for part in ("test", "val") if part in parts), None)
    if scored is None or len(parts) == 1:
        whole = merge(list(parts.values()))
        return Split(whole, whole)
    others = [dataset for part, dataset in parts.items() if part != scored]
    # Photos that are in no part go with the training part.
    training = [parts[part] for part in ("train", "all") if part in parts]
    return Split(merge(training if "train" in parts else others), parts[scored])


def load_split(source: PathLike, layout: str | None = None, support: str | None = None) -> Split:
    """A dataset to score, and the one to draw its supports from, with the same classes."""
    split = split_of(load_parts(source, layout))
    if support is None and os.fspath(source) in DatasetCatalog:
        support = MetadataCatalog.get(os.fspath(source)).get("support_dataset")
    if support is None:
        return split
    return Split(load_training([support]).with_classes(split.test.classes), split.test)


def load_training(sources: Sequence[PathLike], layout: str | None = None) -> Dataset:
    if not sources:
        raise InputError("DATASETS.TRAIN is empty. Name a dataset, or pass --eval-only.")
    return merge([split_of(load_parts(source, layout)).support for source in sources])


def photos_of(sources: Sequence[PathLike]) -> list[str]:
    """The photos of folders, and of registered datasets' training parts. No label is kept."""
    return [
        file
        for source in sources
        for file in (
            [record["file_name"] for record in load_training([source]).records]
            if os.fspath(source) in DatasetCatalog
            else list_photos(os.path.expanduser(source))
        )
    ]
