"""Scoring support draws on whole datasets, with each photo encoded once for all of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Instances
from detectron2.utils import comm

from ..data.catalog import Split
from ..data.episodes import draw_supports
from ..data.records import Dataset, Record, is_ignored
from ..errors import InputError
from ..evaluation import build_evaluator
from ..evaluation.classification import AccuracyEvaluator
from ..modeling import StarNet
from ..modeling.structures import Examples, Features, Fitted
from .encoding import encode_records, remember_supports

Figures = dict[str, float]


@dataclass(frozen=True)
class Trial:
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


def trial_of(shots: int, supports: list[list[Record]], dataset: Dataset) -> Trial:
    """A trial on the photos of `dataset` that are not among the supports."""
    used = {record["file_name"] for photos in supports for record in photos}
    test = dataset.with_records(r for r in dataset.records if r["file_name"] not in used)
    objects = (one for record in test.records for one in record["annotations"])
    if not any(record["labels"] for record in test.records) or (
        dataset.has_boxes and all(map(is_ignored, objects))
    ):
        raise InputError(
            f"{shots} supports for each class leave nothing to score in {test.name}. "
            "Add photos, or ask for fewer shots."
        )
    return Trial(shots, supports, test)


def plan_trials(split: Split, shots: Sequence[int], draws: int, seed: int) -> list[Trial]:
    if draws < 1 or not shots or min(shots) < 1 or seed < 0:
        raise InputError("Shots and draws must be at least 1, and the seed at least 0.")
    return [
        trial_of(count, draw_supports(split.support, count, draw), split.test)
        for count in shots
        for draw in range(seed, seed + draws)
    ]


@torch.no_grad()
def fit_trials(cfg: CfgNode, model: StarNet, trials: Sequence[Trial]) -> list[Fitted]:
    records = (record for trial in trials for photos in trial.supports for record in photos)
    kept = remember_supports(cfg, model, records)
    shown = [Examples([[kept[r["file_name"]] for r in c] for c in t.supports]) for t in trials]
    return list(map(model.fit, shown))


@torch.no_grad()
def run_trials(
    cfg: CfgNode,
    model: Any,
    trials: Sequence[Trial],
    fitted: Sequence[Any] | None = None,
    observe: Callable[[Record, Features, Instances], None] | None = None,
) -> list[Figures]:
    """Each trial's APs, or its accuracy where there are no boxes. Empty on other ranks.

    The model is StarNet, or else TFA with its heads as `fitted`. `observe` sees each photo of the
    first trial with its detections.
    """
    supports = fitted or fit_trials(cfg, model, trials)
    evaluators = [
        build_evaluator(trial.test) if trial.test.has_boxes else AccuracyEvaluator(trial.test)
        for trial in trials
    ]
    scored = {record["file_name"]: record for trial in trials for record in trial.test.records}
    share = list(scored.values())[comm.get_rank() :: comm.get_world_size()]
    for batch in encode_records(cfg, model, share, "Scoring"):
        for number, trial in enumerate(trials):
            own = [pair for pair in zip(*batch) if pair[0]["file_name"] in trial.files]
            outputs = model.detect([photo for _, photo in own], supports[number])
            evaluators[number].process([record for record, _ in own], outputs)
            if observe and number == 0:
                for (record, photo), output in zip(own, outputs):
                    observe(record, photo, output["instances"])
    results = [evaluator.evaluate() for evaluator in evaluators]
    return [figures for result in results for figures in result.values()]
