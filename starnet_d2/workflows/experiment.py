"""What `train_net.py` does: train a config's model, and test it."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm

from ..data.catalog import import_modules, load_training
from ..data.episodes import EpisodeSampler, classes_with, hold_out
from ..data.mapper import EpisodeMapper, Inputs
from ..data.records import Dataset, verified
from ..engine.episodic import run_episodes
from ..engine.trainer import Trainer, last_checkpoint
from ..engine.weights import load_state, new_model
from ..errors import InputError
from ..files import load_stored, write_text
from ..modeling import StarNet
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


def meta_trainer(cfg: CfgNode, model: StarNet, dataset: Dataset, seed: int) -> Trainer:
    """A trainer on a dataset's episodes, which validates on photos that it does not train on."""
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
        return Trainer(cfg, model, batches, seed)
    queries = min(train.QUERIES, *(len(photos) - 1 for photos in held.photos_of))
    held_sampler = EpisodeSampler(held, min(cfg.EPISODES.TEST.WAYS, len(held.classes)), 1, queries)
    # A short run should not spend longer on validation than on training.
    count = min(cfg.EPISODES.VAL.COUNT, 10 * cfg.SOLVER.MAX_ITER)
    episodes = [held_sampler(number) for number in range(max(1, count))]

    def validate() -> float:
        return run_episodes(cfg, model, [episodes], detect=False)[0]["accuracy"]

    return Trainer(cfg, model, batches, seed, validate)


def load_trained(cfg: CfgNode, model: Any) -> Path | None:
    """Load the best model of the run in OUTPUT_DIR, or else its last."""
    best, last = Path(cfg.OUTPUT_DIR, "model_best.pth"), last_checkpoint(cfg.OUTPUT_DIR)
    path = best if best.is_file() else last
    if path is not None:
        load_state(model, load_stored(path, "checkpoint")["model"], str(path))
        logger.info("Using %s.", path)
    return path


def train_model(cfg: CfgNode, dataset: Dataset, resume: bool) -> Any:
    trained = last_checkpoint(cfg.OUTPUT_DIR) or next(
        Path(cfg.OUTPUT_DIR).glob("model_*.pth"), None
    )
    if trained and not resume:
        raise InputError(
            f"{cfg.OUTPUT_DIR} holds a trained model already ({trained.name}). Pass --resume to "
            "continue that run, or choose another output folder."
        )
    seed = cfg.SEED if cfg.SEED >= 0 else int(comm.shared_random_seed())
    model = new_model(cfg, seed)
    trainer = meta_trainer(cfg, model, dataset, seed)
    comm.synchronize()
    if resume:
        trainer.resume()
    if comm.is_main_process():
        write_text(Path(cfg.OUTPUT_DIR, "config.yaml"), cfg.dump())
    trainer.train()
    load_trained(cfg, model)
    return model


def run_experiment(cfg: CfgNode, eval_only: bool = False, resume: bool = False) -> dict[str, Any]:
    """Returns the figures that go into `metrics.json`. Bad input stops it before training."""
    import_modules(cfg.DATASETS.MODULES)
    test = plan_test(cfg)
    if eval_only:
        model = new_model(cfg, max(cfg.SEED, 0))
        resumed = resume and load_trained(cfg, model)
        if not (resumed or cfg.MODEL.WEIGHTS or getattr(model.backbone, "pretrained", False)):
            logger.warning("MODEL.WEIGHTS is empty, so the model being tested is untrained.")
    else:
        model = train_model(cfg, load_training(cfg.DATASETS.TRAIN), resume)
    figures = test(model)
    write_metrics(cfg, figures, 0 if eval_only else cfg.SOLVER.MAX_ITER)
    return figures
