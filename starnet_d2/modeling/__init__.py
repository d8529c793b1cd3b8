"""From photos to features, heatmaps and boxes. Importing this registers the components."""

from . import backbones
from .meta_arch import StarNet

__all__ = ["StarNet", "backbones"]
