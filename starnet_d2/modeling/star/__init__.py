"""The star head, in plain PyTorch.

Axes: Q queries, S supports, C classes, D channels. A query's grid is (I, J) and a support's is
(L, M). The grid of hypotheses is (Y, X) = (I + L - 1, J + M - 1).
"""

from .head import StarHead, StarMatch, StarSupports

__all__ = ["StarHead", "StarMatch", "StarSupports"]
