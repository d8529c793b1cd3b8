"""A training run in its output folder."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils import comm

from ..errors import InputError
from ..files import load_stored, write_text
from .trainer import Trainer, last_checkpoint
from .weights import load_state

logger = logging.getLogger(__name__)


def trained_weights(folder: str) -> Path | None:
    """The best model of the run in a folder, or else its last."""
    best = Path(folder, "model_best.pth")
    return best if best.is_file() else last_checkpoint(folder)


def load_trained(cfg: CfgNode, model: Any) -> Path | None:
    path = trained_weights(cfg.OUTPUT_DIR)
    if path is not None:
        load_state(model, load_stored(path, "checkpoint")["model"], str(path))
        logger.info("Using %s.", path)
    return path


def run_training(cfg: CfgNode, resume: bool, prepare: Callable[[int], Trainer]) -> Any:
    """Train what `prepare` makes from a seed, and return the model to use."""
    trained = last_checkpoint(cfg.OUTPUT_DIR) or next(
        Path(cfg.OUTPUT_DIR).glob("model_*.pth"), None
    )
    if trained and not resume:
        raise InputError(
            f"{cfg.OUTPUT_DIR} holds a trained model already ({trained.name}). Pass --resume to "
            "continue that run, or choose another output folder."
        )
    trainer = prepare(cfg.SEED if cfg.SEED >= 0 else int(comm.shared_random_seed()))
    comm.synchronize()
    if resume:
        trainer.resume()
    if comm.is_main_process():
        write_text(Path(cfg.OUTPUT_DIR, "config.yaml"), cfg.dump())
    trainer.train()
    load_trained(cfg, trainer.model)
    return trainer.model
