"""The sets that accuracy is measured on, each as draws of supports, and scoring on them."""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from detectron2.structures import Boxes, Instances

from starnet_d2 import StarNetPredictor
from starnet_d2.data.catalog import load_split
from starnet_d2.data.photos import read_photo
from starnet_d2.data.records import Dataset, Record
from starnet_d2.data.tasks import list_tasks, read_task, supports_of
from starnet_d2.evaluation import build_evaluator
from starnet_d2.evaluation.draws import SupportDraw, subset
from starnet_d2.modeling import StarNet
from starnet_d2.modeling.fitting import Fitted
from starnet_d2.modeling.photo import Photo
from starnet_d2.workflows.detect import DetectorSource
from starnet_d2.workflows.evaluate import scorable
from starnet_d2.workflows.export import export_onnx
from starnet_d2.workflows.protocols import verified_draws

#: For each set, its draws. A draw has one entry for each of the set's splits.
Sets = dict[str, list[list[SupportDraw]]]


def add_set_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--voc", type=int, metavar="N", help="score N of VOC 2007's test photos, or with 0 all")
    add("--splits", type=int, nargs="+", default=[1, 2, 3], help="of VOC's classes")
    add("--voc-draws", type=int, default=5)
    add("--dataset", nargs=2, action="append", default=[], metavar=("LAYOUT", "PATH"))
    add("--draws", type=int, default=3, help="of each --dataset, at five shots")
    add("--fields", type=Path, help="tasks, each with labelled/, query/ and truth.json")


def draws_of(
    name: str, shots: int, draws: int, photos: int = 0, layout: str | None = None
) -> list[SupportDraw]:
    split = load_split(name, layout)
    split, _ = scorable(split._replace(test=subset(split.test, photos)), shots)
    return verified_draws(split, [shots], draws, 0)


def field(folder: Path) -> SupportDraw:
    labelled, test = read_task(folder)
    return SupportDraw(5, supports_of(labelled), test)


def with_one_box(draw: SupportDraw) -> SupportDraw:
    """Each support keeps the first box of the class that it was drawn for."""

    def first(record: dict, label: int) -> dict:
        own = [one for one in record["annotations"] if one["category_id"] == label]
        return {**record, "annotations": own[:1]}

    return replace(
        draw, supports=[[first(r, n) for r in own] for n, own in enumerate(draw.supports)]
    )


def load_sets(args: argparse.Namespace) -> Sets:
    sets: Sets = {}
    for shots in () if args.voc is None else (1, 5):
        splits = [
            draws_of(f"voc_2007_test_novel{n}", shots, args.voc_draws, args.voc)
            for n in args.splits
        ]
        sets[f"VOC, {shots}-shot"] = list(map(list, zip(*splits)))
    for layout, path in args.dataset:
        sets[Path(path).name] = [[one] for one in draws_of(path, 5, args.draws, 0, layout)]
    for folder in list_tasks(args.fields) if args.fields else ():
        sets[f"field: {folder.name}"] = [[field(folder)]]
    return sets


def _ap50(test: Dataset, detect: Callable[[Record], dict[str, Any]]) -> float:
    evaluator = build_evaluator(test)
    for record in test.records:
        evaluator.process([record], [detect(record)])
    return evaluator.evaluate()["bbox"]["AP50"]


class Photos(dict[str, Photo]):
    """Photos by their files, so that models with one backbone share its passes."""

    def of(self, model: StarNet, file: str) -> Photo:
        if file not in self:
            self[file] = model.encode([model.mapper({"file_name": file})])[0]
        return self[file]

    def detect(self, model: StarNet, fitted: Fitted, record: Record) -> dict[str, Any]:
        photo = self.of(model, record["file_name"])
        photo.views = {key: view for key, view in photo.views.items() if key[2] is fitted.decoder}
        return model.detect([photo], fitted)[0]

    def ap50(self, model: StarNet, fitted: Fitted, test: Dataset) -> float:
        return _ap50(test, lambda record: self.detect(model, fitted, record))


def exported_ap50(predictor: StarNetPredictor, test: Dataset) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        predictor.save(saved := f"{scratch}/detector.pt")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        exported = export_onnx(DetectorSource(saved), f"{scratch}/detector.onnx", 0)
        session = onnxruntime.InferenceSession(exported, options)

    def detect(record: Record) -> dict[str, Any]:
        image, size = read_photo(record["file_name"])
        boxes, scores, classes = map(torch.tensor, session.run(None, {"image": np.asarray(image)}))
        return {
            "instances": Instances(
                size, pred_boxes=Boxes(boxes), scores=scores, pred_classes=classes
            )
        }

    return _ap50(test.with_classes(predictor.classes), detect)
