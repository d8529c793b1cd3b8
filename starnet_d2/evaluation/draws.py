"""Scoring support draws on whole datasets, with each photo encoded once for all of them."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.evaluation import DatasetEvaluators
from detectron2.utils import comm

from ..data.catalog import Split
from ..data.episodes import draw_supports
from ..data.records import Dataset, Record, drawn_boxes, is_ignored
from ..errors import InputError
from ..modeling import StarNet
from ..modeling.fitting import Fitted
from ..modeling.photo import Examples, Photo, Support, marks_of
from . import build_evaluator
from .classification import AccuracyEvaluator
from .encoding import encode_records, read_supports
from .threshold import ThresholdEvaluator

Figures = dict[str, float]


@dataclass(frozen=True)
class SupportDraw:
    """One draw of supports, and the photos that it is scored on."""

    shots: int
    supports: list[list[Record]]
    test: Dataset

    @cached_property
    def files(self) -> set[str]:
        return {record["file_name"] for record in self.test.records}


def subset(dataset: Dataset, most: int) -> Dataset:
    """The same `most` photos every time, or all if `most` is 0."""
    if not 0 < most < len(dataset.records):
        return dataset
    chosen = np.random.default_rng(0).permutation(len(dataset.records))[:most]
    return dataset.with_records(dataset.records[index] for index in sorted(chosen))


def draw_of(shots: int, supports: list[list[Record]], dataset: Dataset) -> SupportDraw:
    """A draw that is scored on the photos of `dataset` that are not among the supports."""
    used = {record["file_name"] for photos in supports for record in photos}
    test = dataset.with_records(r for r in dataset.records if r["file_name"] not in used)
    objects = (thing for record in test.records for thing in record["annotations"])
    if not any(record["labels"] for record in test.records) or (
        dataset.has_boxes and all(map(is_ignored, objects))
    ):
        raise InputError(
            f"The supports leave nothing to score in {test.name}. "
            "Add photos, or ask for fewer shots."
        )
    return SupportDraw(shots, supports, test)


def plan_draws(split: Split, shots: Sequence[int], draws: int, seed: int) -> list[SupportDraw]:
    if draws < 1 or not shots or min(shots) < 1 or seed < 0:
        raise InputError("Shots and draws must be at least 1, and the seed at least 0.")
    return [
        draw_of(count, draw_supports(split.support, count, draw), split.test)
        for count in shots
        for draw in range(seed, seed + draws)
    ]


@torch.no_grad()
def fit_draws(
    cfg: CfgNode, model: StarNet, draws: Sequence[SupportDraw], boxes: bool = False
) -> list[Fitted]:
    """Only with `boxes` do the supports get theirs."""
    records = (record for draw in draws for photos in draw.supports for record in photos)
    kept = read_supports(cfg, model, records, "Supports")

    def support(record: Record) -> Support:
        photo = kept[record["file_name"]]
        return photo.marked(marks_of(drawn_boxes(record))) if boxes else photo

    return [
        model.fit(
            Examples([list(map(support, own)) for own in one.supports], names=one.test.classes)
        )
        for one in draws
    ]


@torch.no_grad()
def run_draws(
    cfg: CfgNode,
    model: Any,
    drawn: Sequence[SupportDraw],
    fitted: Sequence[Any] | None = None,
    observe: Callable[[int, Record, Photo, dict[str, Any]], None] | None = None,
) -> list[Figures]:
    """Each draw's APs, or its accuracy where there are no boxes. Empty on other ranks.

    The model is StarNet, or else TFA with its heads as `fitted`. `observe` sees each draw's number,
    and each of its photos with the output.
    """
    supports = fitted or fit_draws(cfg, model, drawn)
    evaluators = [
        DatasetEvaluators([build_evaluator(one.test), ThresholdEvaluator(one.test)])
        if one.test.has_boxes
        else AccuracyEvaluator(one.test)
        for one in drawn
    ]
    scored = {record["file_name"]: record for one in drawn for record in one.test.records}
    share = list(scored.values())[comm.get_rank() :: comm.get_world_size()]
    for batch in encode_records(cfg, model, share, "Scoring"):
        for number, one in enumerate(drawn):
            own = [pair for pair in zip(*batch) if pair[0]["file_name"] in one.files]
            outputs = model.detect([photo for _, photo in own], supports[number])
            evaluators[number].process([record for record, _ in own], outputs)
            if observe:
                for (record, photo), output in zip(own, outputs):
                    observe(number, record, photo, output)
    results = [evaluator.evaluate() for evaluator in evaluators]
    return [dict(ChainMap(*result.values())) for result in results if result]
