"""What `train_net.py` does: train a config's model, and test it."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm

from ..data.catalog import import_modules, load_training
from ..data.episodes import EpisodeSampler, classes_with, hold_out
from ..data.mapper import EpisodeMapper, Inputs
from ..data.records import Dataset, verified
from ..engine.runs import load_trained, run_training, seed_of
from ..engine.trainer import Trainer
from ..engine.weights import new_model
from ..evaluation.episodic import run_episodes
from ..modeling import StarNet
from .baseline import run_tfa
from .protocols import plan_test, write_metrics

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class EpisodeBatches:
    sampler: EpisodeSampler
    mapper: EpisodeMapper
    per_step: int
    ranks: int

    def __call__(self, seed: int, step: int, rank: int) -> list[Inputs]:
        """The ranks share a step's episodes, and each gets at least one."""
        numbers = range(rank, -(-self.per_step // self.ranks) * self.ranks, self.ranks)
        return [
            self.mapper(self.sampler(seed, step, n), np.random.default_rng([seed, step, n, 1]))
            for n in numbers
        ]


def _episodes(
    cfg: CfgNode, model: StarNet, dataset: Dataset
) -> tuple[EpisodeBatches, Callable[[], float] | None]:
    """A dataset's episodes, and a validation on photos that they leave out."""
    train = cfg.EPISODES.TRAIN
    EpisodeSampler(dataset, train.WAYS, train.SHOTS, train.QUERIES)  # Too few photos?
    if cfg.DATASETS.VAL:
        held = load_training(cfg.DATASETS.VAL)
    else:
        dataset, held = hold_out(dataset, cfg.DATASETS.VAL_FRACTION, train.SHOTS + train.QUERIES)
    dataset, held = verified([dataset.without_other_photos(), held])
    sampler = EpisodeSampler(dataset, train.WAYS, train.SHOTS, train.QUERIES)
    mapper = EpisodeMapper.from_config(cfg)
    batches = EpisodeBatches(sampler, mapper, train.PER_STEP, comm.get_world_size())
    held = held.with_classes(classes_with(held, 2))
    if len(held.classes) < 2 or len(held.records) <= cfg.EPISODES.TEST.WAYS:
        logger.warning("Too few photos to hold out for validation: the last model is kept.")
        return batches, None
    queries = min(train.QUERIES, *(len(photos) - 1 for photos in held.photos_of))
    held_sampler = EpisodeSampler(held, min(cfg.EPISODES.TEST.WAYS, len(held.classes)), 1, queries)
    # A short run should not spend longer on validation than on training.
    count = min(cfg.EPISODES.VAL.COUNT, 10 * cfg.SOLVER.MAX_ITER)
    episodes = [held_sampler(number) for number in range(max(1, count))]

    def validate() -> float:
        return run_episodes(cfg, model, [episodes], detect=False)[0]["accuracy"]

    return batches, validate


class StarNetTrainer(Trainer):
    """Meta-trains a config's model. Use it like Detectron2's `DefaultTrainer`."""

    def __init__(self, cfg: CfgNode, dataset: Dataset | None = None) -> None:
        """Without a `dataset`, it trains on DATASETS.TRAIN."""
        import_modules(cfg.DATASETS.MODULES)
        seed, self._resume = seed_of(cfg), False
        model = new_model(cfg, seed)
        batches, validate = _episodes(cfg, model, dataset or load_training(cfg.DATASETS.TRAIN))
        super().__init__(cfg, model, batches, seed, validate)
        if cfg.TEST.EVAL_PERIOD:
            self.test_periodically(plan_test(cfg))

    def resume_or_load(self, resume: bool = True) -> None:
        """Whether `train` continues the run in OUTPUT_DIR. MODEL.WEIGHTS is loaded already."""
        self._resume = resume

    def train(self) -> StarNet:
        """Returns the model with the weights that validated best."""
        return run_training(self.cfg, self._resume, lambda _: self)


def train_model(cfg: CfgNode, dataset: Dataset, resume: bool) -> Any:
    return run_training(cfg, resume, lambda _: StarNetTrainer(cfg, dataset))


def _run_starnet(cfg: CfgNode, eval_only: bool, resume: bool) -> dict[str, Any]:
    test = plan_test(cfg)
    if not eval_only:
        return test(train_model(cfg, load_training(cfg.DATASETS.TRAIN), resume))
    model = new_model(cfg, max(cfg.SEED, 0))
    resumed = resume and load_trained(cfg, model)
    fetched = any(getattr(part, "pretrained", False) for part in model.backbone.modules())
    if not (resumed or fetched or cfg.MODEL.WEIGHTS or cfg.MODEL.RESNET12.WEIGHTS):
        logger.warning("MODEL.WEIGHTS is empty, so the model being tested is untrained.")
    return test(model)


def run_experiment(cfg: CfgNode, eval_only: bool = False, resume: bool = False) -> dict[str, Any]:
    """Returns the figures that go into `metrics.json`. Bad input stops it before training."""
    import_modules(cfg.DATASETS.MODULES)
    run = run_tfa if cfg.MODEL.META_ARCHITECTURE == "TFA" else _run_starnet
    figures = run(cfg, eval_only, resume)
    write_metrics(cfg, figures, 0 if eval_only else cfg.SOLVER.MAX_ITER)
    return figures
