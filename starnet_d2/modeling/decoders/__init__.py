"""Decoders turn heatmaps into boxes, each with its evidence."""

from detectron2.config import CfgNode
from detectron2.modeling import Backbone

from ...errors import InputError
from .base import Decoder
from .cut import CutDecoder
from .votes import VoteDecoder, head_file

__all__ = ["Decoder", "build_decoder"]


def build_decoder(cfg: CfgNode, backbone: Backbone) -> Decoder:
    kind = cfg.MODEL.BOXES.DECODER
    if kind not in ("auto", "cut", "votes"):
        raise InputError(f"MODEL.BOXES.DECODER is {kind!r}. Use auto, cut or votes.")
    if kind == "cut" or (
        kind == "auto" and not head_file(cfg).is_file() and not cfg.MODEL.VOTES.WEIGHTS
    ):
        return CutDecoder(cfg)
    return VoteDecoder(cfg, backbone)
