"""Accuracy, for datasets that have no boxes."""

from typing import Any

import numpy as np
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from ..data.records import Dataset


class AccuracyEvaluator(DatasetEvaluator):
    """A photo is right if the top class is one that it shows. Photos of no class do not count."""

    def __init__(self, dataset: Dataset) -> None:
        self._classes = dataset.classes
        self._labels = {record["file_name"]: record["labels"] for record in dataset.records}
        self.reset()

    def reset(self) -> None:
        self._chosen: dict[str, int] = {}

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
        for photo, output in zip(inputs, outputs):
            self._chosen[photo["file_name"]] = int(output["logits"].argmax())

    def evaluate(self) -> dict[str, dict[str, float]]:
        shares = comm.gather(self._chosen, dst=0)
        if not comm.is_main_process():
            return {}
        verdicts: dict[str, list[bool]] = {}
        for file, chosen in (pair for share in shares for pair in share.items()):
            labels = self._labels[file]
            keys = [f"accuracy-{self._classes[label]}" for label in labels]
            for key in ["accuracy", *keys] if labels else []:
                verdicts.setdefault(key, []).append(chosen in labels)
        return {"classification": {k: 100 * float(np.mean(v)) for k, v in sorted(verdicts.items())}}
