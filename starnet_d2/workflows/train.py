"""Training on the image-level labels of a dataset of the user's, within a time limit."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.utils import comm

from ..config import apply_overrides, load_config
from ..data.catalog import load_training
from ..data.episodes import classes_with
from ..data.records import Dataset
from ..data.supports import sampled
from ..engine.predictor import StarNetPredictor
from ..engine.runs import claim, is_finished, trained_weights
from ..engine.trainer import FINAL, last_checkpoint, save_checkpoint
from ..errors import InputError, listing
from ..files import PathLike
from ..folder import OutputFolder
from ..modeling.adaptation import Adaptation
from ..streams import progress
from .experiment import train_model

logger = logging.getLogger(__name__)

_CONFIGS = {"pretrained": "pretrained/default.yaml", "resnet12": "Base-Distilled.yaml"}


@torch.no_grad()
def _adapt(cfg: CfgNode, photos: Dataset, resume: bool) -> Path:
    deadline = time.monotonic() + 60 * cfg.SOLVER.MAX_MINUTES
    with OutputFolder(cfg.OUTPUT_DIR, []) as folder:
        claim(folder, resume)
        comm.synchronize()
        if is_finished(cfg) or not comm.is_main_process():
            return folder.path / FINAL
        if last_checkpoint(str(folder.path)):
            raise InputError(
                f"{folder.path} holds an unfinished run of another kind. Continue it with "
                "train_net.py --resume and its config.yaml, or choose another output folder."
            )
        given = sampled(photos.with_classes(classes_with(photos, 1)), boxes=False)
        given = [one for one in given if one.classes]
        cfg.MODEL.LEARNED_CLASSES = tuple(sorted({name for one in given for name in one.classes}))
        predictor = StarNetPredictor(cfg)
        predictor.add(given)
        model, examples = predictor.model, predictor.examples
        order = [predictor.classes.index(name) for name in model.memory.names]
        examples = examples._replace(classes=[examples.classes[label] for label in order], names=())
        with progress(len(examples.supports), "Photos") as bar:
            rounds = Adaptation(model, examples).learn(
                model.memory, bar.update, lambda: time.monotonic() < deadline
            )
        logger.info(
            "Learned %d classes from %d photos in %d rounds.", len(order), len(given), rounds
        )
        return save_checkpoint(folder, FINAL, cfg, model, iteration=rounds)


def _meta_train(cfg: CfgNode, photos: Dataset, shots: int, resume: bool) -> Path | None:
    """Episodes shrink to fit a small dataset."""
    classes = classes_with(photos, shots + 1)
    if len(classes) < 2:
        raise InputError(
            f"Training needs two classes with {shots + 1} photos each, and {photos.name} has "
            f"{len(classes)}. Add photos, or use `starnet-d2 detect`, which needs no training."
        )
    if left_out := [name for name in photos.classes if name not in classes]:
        logger.warning("Left out, with too few photos: %s.", listing(left_out, 200))
    photos = photos.with_classes(classes)
    episodes = cfg.EPISODES.TRAIN
    episodes.SHOTS = shots
    episodes.WAYS = min(episodes.WAYS, len(classes), max(2, len(photos.records) // (shots + 1)))
    episodes.QUERIES = min(episodes.QUERIES, *(len(found) - shots for found in photos.photos_of))
    logger.info(
        "Training for at most %g minutes on %d classes: %d-way, %d-shot, %d queries a class.",
        *(cfg.SOLVER.MAX_MINUTES, len(classes), episodes.WAYS, shots, episodes.QUERIES),
    )
    train_model(cfg, photos, resume)
    return trained_weights(cfg.OUTPUT_DIR)


def train(
    dataset: PathLike,
    output: PathLike,
    backbone: str = "pretrained",
    minutes: float = 10,
    shots: int = 1,
    layout: str | None = None,
    resume: bool = False,
    overrides: Sequence[object] = (),
) -> Path | None:
    """Returns the weights to detect with."""
    folder = str(Path(output).expanduser())
    cfg = load_config(_CONFIGS[backbone], ["OUTPUT_DIR", folder, "SOLVER.MAX_MINUTES", minutes])
    apply_overrides(cfg, overrides)
    photos = load_training([dataset], layout)
    if backbone == "pretrained":
        return _adapt(cfg, photos, resume)
    return _meta_train(cfg, photos, shots, resume)
