"""Scoring boxes: Detectron2's evaluators at IoU 0.3 too, and the paper's episodic protocols."""

from detectron2.evaluation import DatasetEvaluator

from ..data.records import Dataset
from .coco import COCOEvaluator30
from .voc import VOCEvaluator30

__all__ = ["COCOEvaluator30", "VOCEvaluator30", "build_evaluator"]


def build_evaluator(dataset: Dataset) -> DatasetEvaluator:
    return COCOEvaluator30(dataset) if dataset.metric == "coco" else VOCEvaluator30(dataset)
