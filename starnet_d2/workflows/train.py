"""Meta-training on a dataset of the user's, within a time limit."""

import logging
from collections.abc import Sequence
from pathlib import Path

from ..config import apply_overrides, load_config
from ..data.catalog import load_training
from ..data.episodes import classes_with
from ..errors import InputError, listing
from ..files import PathLike
from .experiment import train_model

logger = logging.getLogger(__name__)

_CONFIGS = {"pretrained": "pretrained/adapt.yaml", "resnet12": "quick/Base-Quick.yaml"}


def train(
    dataset: PathLike,
    output: PathLike,
    backbone: str = "pretrained",
    minutes: float = 10,
    shots: int = 1,
    layout: str | None = None,
    resume: bool = False,
    overrides: Sequence[object] = (),
) -> Path:
    """Returns the weights to detect with. Episodes shrink to fit a small dataset."""
    cfg = load_config(
        _CONFIGS[backbone], ["OUTPUT_DIR", str(output), "SOLVER.MAX_MINUTES", float(minutes)]
    )
    apply_overrides(cfg, overrides)
    photos = load_training([dataset], layout)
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
        *(minutes, len(classes), episodes.WAYS, shots, episodes.QUERIES),
    )
    train_model(cfg, photos, resume)
    best = Path(cfg.OUTPUT_DIR, "model_best.pth")
    return best if best.is_file() else best.with_name("model_final.pth")
