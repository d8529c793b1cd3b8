"""The supports that MODEL.SUPPORTS names, for a model that Detectron2's own tools have built."""

import logging

from detectron2.config import CfgNode

from ..data.supports import is_stored, read_supports
from ..modeling import StarNet
from ..modeling.fitting import Fitted
from .detector_file import load_detector
from .predictor import StarNetPredictor

logger = logging.getLogger(__name__)


def configured_supports(cfg: CfgNode, model: StarNet) -> Fitted:
    ask_again, source = model.find_supports, cfg.MODEL.SUPPORTS
    predictor = StarNetPredictor(cfg, model=model)
    try:
        if not is_stored(source):
            predictor.add(read_supports(source))
        elif not predictor.take(load_detector(source)):
            logger.warning("%s is of another model, so this one is fitted to its photos.", source)
        return predictor.fitted
    finally:
        model.find_supports = ask_again  # Training makes the predictor's features stale.
