"""VOC's rule for matching detections to objects, for any overlap measure."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from detectron2.evaluation.pascal_voc_evaluation import voc_ap
from detectron2.structures import Boxes, Instances, pairwise_iou

from ..data.records import Record, is_ignored

Overlap = Callable[[Boxes, Boxes], torch.Tensor]  # (objects, detections)


class Matches(NamedTuple):
    """Detections, best first within each photo."""

    classes: np.ndarray  # (N,)
    scores: np.ndarray  # (N,)
    outcomes: np.ndarray  # (thresholds, N): 1 right, 0 wrong, -1 on an ignored object
    wanted: np.ndarray  # The class of each object that should be found.
    beneath: np.ndarray  # (N,): the class of an object of another class under the box, or -1
    #: (N,): the number of the object of its own class that the box overlaps most
    nearest: np.ndarray

    @staticmethod
    def join(parts: Sequence["Matches"]) -> "Matches":
        return Matches(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts)))


def match_photo(
    instances: Instances,
    record: Record,
    thresholds: Sequence[float],
    overlap: Overlap = pairwise_iou,
) -> Matches:
    objects = record["annotations"]
    labels = np.array([o["category_id"] for o in objects], dtype=np.int64)
    ignored = np.array([is_ignored(o) for o in objects], dtype=bool)
    order = np.argsort(-instances.scores.cpu().numpy(), kind="stable")
    classes, scores = (f.cpu().numpy()[order] for f in (instances.pred_classes, instances.scores))
    outcomes = np.zeros((len(thresholds), len(order)), dtype=np.int8)
    beneath, nearest = np.full((2, len(order)), -1)
    if objects and len(order):
        truth = Boxes(torch.tensor([o["bbox"] for o in objects]))
        overlaps = overlap(truth, instances.pred_boxes.to("cpu")).numpy()[:, order]
        others = overlaps * (labels[:, None] != classes)
        beneath = np.where(others.max(0) > min(thresholds), labels[others.argmax(0)], -1)
        overlaps *= labels[:, None] == classes
        nearest = overlaps.argmax(0)
        hits = overlaps.max(0) > np.array(thresholds)[:, None]
        earlier = np.triu(nearest[:, None] == nearest, 1)
        outcomes[hits & ~(hits @ earlier)] = 1
        outcomes[hits & ignored[nearest]] = -1
    return Matches(classes, scores, outcomes, labels[~ignored], beneath, nearest)


def average_precision(
    scores: np.ndarray, outcomes: np.ndarray, wanted: int, eleven_points: bool
) -> list[float]:
    """AP from 0 to 100 at each threshold. NaN where there was nothing to find."""
    if not wanted:
        return [float("nan")] * len(outcomes)
    ranked = outcomes[:, np.argsort(-scores, kind="stable")]
    precisions = []
    for row in ranked:
        right = np.cumsum(row[row >= 0])
        hit = np.flatnonzero(row[row >= 0])  # The curve's other points never raise the AP.
        precisions.append(100 * voc_ap(right[hit] / wanted, right[hit] / (hit + 1), eleven_points))
    return precisions
