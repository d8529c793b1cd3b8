"""Scorers turn supports into a value, and match photos against it to give heatmaps."""

from . import controls, prototype, star
from .base import SCORER_REGISTRY, Scorer

__all__ = ["SCORER_REGISTRY", "Scorer", "controls", "prototype", "star"]
