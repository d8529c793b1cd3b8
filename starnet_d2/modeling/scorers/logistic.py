"""Multinomial logistic regression on weighted cells, in a fixed number of steps on any device."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Cells(NamedTuple):
    vectors: Tensor  # (M, D)
    labels: Tensor  # (M,)
    weights: Tensor  # (M,)

    @staticmethod
    def join(parts: Iterable["Cells"]) -> "Cells":
        return Cells(*map(torch.cat, zip(*parts)))

    def where(self, kept: Tensor) -> "Cells":
        return Cells(*(part[kept] for part in self))

    def weighing(self, total: float) -> "Cells":
        return self._replace(weights=F.normalize(self.weights, p=1, dim=0) * total)

    def balanced(self) -> "Cells":
        totals = torch.bincount(self.labels, self.weights).to(self.weights)
        return self._replace(weights=self.weights / totals[self.labels])


def fit_logistic(cells: Cells, classes: int, penalty: float, steps: int = 25) -> Tensor:
    """(D + 1, classes) weights, the biases last.

    One bound on the curvature serves every class and step, so a step is two matrix products.
    """
    inputs = F.pad(cells.vectors, (0, 1), value=1)
    weighted = inputs * cells.weights[:, None]
    penalties = F.pad(inputs.new_full((inputs.shape[1] - 1,), penalty), (0, 1))
    curvature = 0.3 * (weighted.T @ inputs).double() + (penalties + 1e-4).diag()
    inverse = torch.linalg.inv(curvature).float()
    wanted = inputs.new_zeros(classes, inputs.shape[1]).index_add_(0, cells.labels, weighted).T
    weights = ahead = torch.zeros_like(wanted)
    for step in range(steps):
        gradient = weighted.T @ (inputs @ ahead).softmax(1) - wanted + penalties[:, None] * ahead
        weights, before = ahead - inverse @ gradient, weights
        ahead = weights + step / (step + 3) * (weights - before)
    return weights
