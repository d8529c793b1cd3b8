"""Backbones. Each gives `cells`, a (B, D, H, W) grid of features."""

from . import resnet12

__all__ = ["resnet12"]
