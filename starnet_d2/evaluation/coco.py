"""Detectron2's COCO evaluator, extended."""

import contextlib
import io
import logging
from typing import Any

import numpy as np
import torch
from detectron2.evaluation import COCOEvaluator
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ..data.records import Dataset, is_ignored
from .summary import THRESHOLDS, summarise


class COCOEvaluator30(COCOEvaluator):
    """Adds AP30 and each class's figures.

    It scores against the records, because the parent caches a JSON file that goes stale.
    """

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._numbers = {record["file_name"]: n for n, record in enumerate(dataset.records)}
        self._logger = logging.getLogger(__name__)
        self._cpu_device = torch.device("cpu")
        self._distributed, self._output_dir = True, None
        self.reset()

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
        super().process([{"image_id": self._numbers[i["file_name"]]} for i in inputs], outputs)

    def _index(self, annotations: list[dict[str, Any]]) -> COCO:
        coco = COCO()
        coco.dataset = {
            "images": [{"id": number} for number in self._numbers.values()],
            "categories": [{"id": label} for label in range(len(self._dataset.classes))],
            "annotations": [
                {"id": number, "area": one["bbox"][2] * one["bbox"][3], **one}
                for number, one in enumerate(annotations, 1)
            ],
        }
        coco.createIndex()
        return coco

    def _eval_predictions(self, predictions: list[dict[str, Any]], img_ids: Any = None) -> None:
        truth = [
            {
                "image_id": number,
                "category_id": one["category_id"],
                "bbox": [*one["bbox"][:2], *np.subtract(one["bbox"][2:], one["bbox"][:2])],
                "iscrowd": int(is_ignored(one)),
            }
            for number, record in enumerate(self._dataset.records)
            for one in record["annotations"]
        ]
        found = [one for prediction in predictions for one in prediction["instances"]]
        with contextlib.redirect_stdout(io.StringIO()):
            scoring = COCOeval(self._index(truth), self._index(found), "bbox")
            settings = scoring.params
            settings.iouThrs, settings.maxDets = np.array(THRESHOLDS), [100]
            settings.areaRng, settings.areaRngLbl = settings.areaRng[:1], ["all"]
            scoring.evaluate()
            scoring.accumulate()
        precisions = 100 * scoring.eval["precision"][..., 0, 0].mean(1).T
        precisions[precisions < 0] = np.nan
        self._results["bbox"] = summarise(self._dataset.classes, precisions)
