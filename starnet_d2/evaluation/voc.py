"""Detectron2's VOC evaluator, extended."""

from typing import Any

import numpy as np
from detectron2.evaluation import PascalVOCDetectionEvaluator
from detectron2.utils import comm

from ..data.records import Dataset
from .matching import Matches, average_precision, match_photo
from .summary import THRESHOLDS, summarise


class VOCEvaluator30(PascalVOCDetectionEvaluator):
    """Adds AP30 and each class's figures.

    It scores against the records, because the parent rereads the XML, rejects the untidy kind,
    and rounds scores to three decimals.
    """

    def __init__(self, dataset: Dataset) -> None:
        self._class_names = dataset.classes
        self._is_2007 = dataset.metric == "voc2007"
        self._records = {record["file_name"]: record for record in dataset.records}
        self.reset()

    def reset(self) -> None:
        self._matches: dict[str, Matches] = {}

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
        for photo, output in zip(inputs, outputs):
            record = self._records[photo["file_name"]]
            self._matches[photo["file_name"]] = match_photo(output["instances"], record, THRESHOLDS)

    def evaluate(self) -> dict[str, dict[str, float]]:
        shares = comm.gather(self._matches, dst=0)
        if not comm.is_main_process():
            return {}
        photos = {name: matches for share in shares for name, matches in share.items()}
        found = Matches.join([photos[name] for name in sorted(photos)])
        precisions = []
        for label in range(len(self._class_names)):
            own, wanted = found.classes == label, int((found.wanted == label).sum())
            scores, outcomes = found.scores[own], found.outcomes[:, own]
            precisions.append(average_precision(scores, outcomes, wanted, self._is_2007))
        return {"bbox": summarise(self._class_names, np.array(precisions))}
