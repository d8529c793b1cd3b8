"""Backbones. Each gives `cells`, a (B, D, H, W) grid of features."""

from . import dinov2, resnet12, timm_model

__all__ = ["dinov2", "resnet12", "timm_model"]
