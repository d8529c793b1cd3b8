"""The scorer for frozen, pretrained features. It needs no training."""

from .scorer import PrototypeScorer

__all__ = ["PrototypeScorer"]
