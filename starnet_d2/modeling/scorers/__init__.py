"""Scorers turn supports into a value, and match photos against it to give heatmaps."""

from . import star
from .base import SCORER_REGISTRY, Scorer

__all__ = ["SCORER_REGISTRY", "Scorer", "star"]
