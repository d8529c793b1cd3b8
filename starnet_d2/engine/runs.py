"""A training run in its output folder."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils import comm

from ..errors import InputError
from ..files import load_stored
from ..folder import OutputFolder
from .trainer import FINAL, Trainer, last_checkpoint
from .weights import load_state

logger = logging.getLogger(__name__)


def trained_weights(folder: str) -> Path | None:
    """The best model of the run in a folder, or else its last."""
    best = Path(folder, "model_best.pth")
    return best if best.is_file() else last_checkpoint(folder)


def is_finished(cfg: CfgNode) -> bool:
    return Path(cfg.OUTPUT_DIR, FINAL).is_file()


def load_trained(cfg: CfgNode, model: Any) -> Path | None:
    path = trained_weights(cfg.OUTPUT_DIR)
    if path is not None:
        load_state(model, load_stored(path, "checkpoint")["model"], str(path))
        logger.info("Using %s.", path)
    return path


def claim(folder: OutputFolder, resume: bool) -> None:
    """Refuse if training here would replace anything but the run that it continues."""
    last = last_checkpoint(str(folder.path))
    models = [path.name for path in folder.path.glob("model_*.pth")]
    if (last or models) and not resume:
        raise InputError(
            f"{folder.path} holds a trained model already ({last.name if last else models[0]}). "
            "Pass --resume to continue that run, or choose another output folder."
        )
    if last and not folder.knows("last_checkpoint"):  # A run that came without its ledger.
        for name in models:
            load_stored(folder.path / name, "checkpoint")
            folder.adopt(name)
        folder.adopt("last_checkpoint")
    # A run may be resumed from its own config.yaml, edited. That is then left as it is.
    folder.check([*models, "last_checkpoint"] if last else [*models, "config.yaml", "metrics.json"])
    folder.adopt("metrics.json", log=True)


def seed_of(cfg: CfgNode) -> int:
    return cfg.SEED if cfg.SEED >= 0 else int(comm.shared_random_seed())


def run_training(cfg: CfgNode, resume: bool, prepare: Callable[[int], Trainer]) -> Any:
    """Train what `prepare` makes from a seed, and return the model to use."""
    with OutputFolder(cfg.OUTPUT_DIR, []) as folder:
        cfg["OUTPUT_DIR"] = str(folder.path)  # Even if the config is frozen.
        if comm.is_main_process():
            claim(folder, resume)
        trainer = prepare(seed_of(cfg))
        comm.synchronize()
        if resume:
            trainer.resume()
        if comm.is_main_process() and folder.is_free("config.yaml"):
            folder.write("config.yaml", cfg.dump())
        trainer.run(folder)
    load_trained(cfg, trainer.model)
    return trainer.model
