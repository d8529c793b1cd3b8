"""What a detector does at its threshold, and what it would do at any other."""

from collections import Counter
from typing import Any

import numpy as np
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from ..data.records import Dataset
from ..presets import MIN_SCORE
from .matching import Matches, match_photo


class ThresholdEvaluator(DatasetEvaluator):
    """Precision, recall and F1 at IoU 0.5, from 0 to 100, over all classes' boxes and for each.

    `best_F1` is that of the best threshold, and `false_photos` the share of the photos with no
    object that get a box.
    """

    def __init__(self, dataset: Dataset) -> None:
        self._classes = dataset.classes
        self._records = {record["file_name"]: record for record in dataset.records}
        self.reset()

    def reset(self) -> None:
        self._photos: list[Matches] = []
        self._boxed_in_vain: list[bool] = []

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
        for photo, output in zip(inputs, outputs):
            record = self._records[photo["file_name"]]
            self._photos.append(matches := match_photo(output["instances"], record, [0.5]))
            if not record["annotations"]:
                self._boxed_in_vain.append(bool((matches.scores >= MIN_SCORE).any()))

    def curve(self, label: int | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """After `evaluate`: falling scores, and the precision and recall from each up, to 1."""
        found = self._found
        own = (found.outcomes[0] >= 0) & (True if label is None else found.classes == label)
        order = np.argsort(-found.scores[own], kind="stable")
        right = np.cumsum(found.outcomes[0, own][order])
        wanted = len(found.wanted) if label is None else (found.wanted == label).sum()
        return (
            found.scores[own][order],
            right / np.arange(1, len(right) + 1),
            right / max(wanted, 1),
        )

    def threshold_for(self, label: int, precision: float) -> float | None:
        """The lowest that gives a class this precision, if any does."""
        scores, precisions, recalls = self.curve(label)
        hits = np.flatnonzero((precisions >= precision) & (np.diff(recalls, prepend=0) > 0))
        return float(scores[hits[-1]]) if len(hits) else None

    def confusions(self) -> Counter[tuple[int, int]]:
        """After `evaluate`: (true, given) classes of the wrong boxes. -1 is no object."""
        found = self._found
        wrong = (found.outcomes[0] == 0) & (found.scores >= MIN_SCORE)
        return Counter(zip(found.beneath[wrong].tolist(), found.classes[wrong].tolist()))

    def _figures(self, label: int | None) -> dict[str, float]:
        scores, precisions, recalls = self.curve(label)
        precisions, recalls = (100 * np.r_[0, values] for values in (precisions, recalls))
        f1 = 2 * precisions * recalls / np.maximum(precisions + recalls, 1e-9)
        last = (scores >= MIN_SCORE).sum()
        figures = precisions[last], recalls[last], f1[last], f1.max()
        return dict(zip(("precision", "recall", "F1", "best_F1"), map(float, figures)))

    def evaluate(self) -> dict[str, dict[str, float]]:
        shares = comm.gather((self._photos, self._boxed_in_vain), dst=0)
        if not comm.is_main_process():
            return {}
        self._found = Matches.join([matches for photos, _ in shares for matches in photos])
        figures = self._figures(None)
        if in_vain := [boxed for _, own in shares for boxed in own]:
            figures["false_photos"] = 100 * float(np.mean(in_vain))
        for label in np.unique(self._found.wanted).tolist():
            figures |= {f"{k}-{self._classes[label]}": v for k, v in self._figures(label).items()}
        return {"threshold": figures}
