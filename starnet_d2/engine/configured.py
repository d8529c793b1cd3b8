"""The supports that MODEL.SUPPORTS names, for a model that Detectron2's own tools have built."""

from detectron2.config import CfgNode

from ..data.supports import is_stored, read_supports
from ..modeling import StarNet
from ..modeling.fitting import Fitted
from .detector_file import load_detector
from .predictor import StarNetPredictor


def configured_supports(cfg: CfgNode, model: StarNet) -> Fitted:
    predictor = StarNetPredictor(cfg, model=model)
    if is_stored(cfg.MODEL.SUPPORTS):
        predictor.take(load_detector(cfg.MODEL.SUPPORTS))
    else:
        predictor.add(read_supports(cfg.MODEL.SUPPORTS))
    return predictor.fitted
