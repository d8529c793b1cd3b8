"""Both stages of the star head (Eqs. 6 and 8 to 10)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .votes import back_project, find_peaks, likelihood_ratios, posterior


def _stack(grids: Sequence[Tensor]) -> Tensor:
    """Unit vectors, padded with zeros below and to the right."""
    rows, columns = (max(grid.shape[axis] for grid in grids) for axis in (0, 1))
    padded = [F.pad(g, (0, 0, 0, columns - g.shape[1], 0, rows - g.shape[0])) for g in grids]
    return F.normalize(torch.stack(padded), dim=-1)


@dataclass(frozen=True)
class StarSupports:
    """Supports, encoded once, that any number of queries are matched against."""

    cells: Tensor  # (S, L, M, D)
    pooled_cells: Tensor  # (S, L, M, D), which stage two pools
    valid: Tensor | None  # (S, L, M), where the grids differ in size
    class_means: Tensor  # (C, S), which averages over each class's supports

    @classmethod
    def of(
        cls,
        grids: Sequence[Tensor],
        labels: Tensor,
        classes: int,
        second_grids: Sequence[Tensor] | None = None,
        match_dtype: torch.dtype | None = None,
    ) -> "StarSupports":
        """From (L, M, D) grids of any sizes, and their (S,) labels."""
        cells = _stack(grids)
        valid = None
        if any(grid.shape != cells.shape[1:] for grid in grids):
            valid = _stack([torch.ones_like(grid[..., :1]) for grid in grids])[..., 0] > 0
        members = (labels == torch.arange(classes, device=labels.device)[:, None]).to(cells)
        pooled = cells if second_grids is None else _stack(second_grids)
        means = members / members.sum(1, keepdim=True)
        return cls(cells.to(match_dtype or cells.dtype), pooled, valid, means)


class StarMatch(NamedTuple):
    stage_one: Tensor  # (Q, C), Eq. 6
    stage_two: Tensor  # (Q, C), Eq. 10
    votes: Tensor  # (Q, S), the posterior's maximum
    query_evidence: Tensor  # (Q, S, I, J)
    support_evidence: Tensor  # (Q, S, L, M)


@dataclass(frozen=True)
class StarHead:
    """It has no weights. `eta=None` turns iterative NMS off."""

    sigma_f: float
    sigma_g: float
    eta: float | None
    attend: bool = True
    detach_evidence: bool = False

    def vote(self, queries: Tensor, supports: StarSupports) -> tuple[Tensor, Tensor]:
        """The likelihood ratios and the (Q, S, Y, X) posterior of (Q, I, J, D) unit vectors."""
        ratios = likelihood_ratios(queries, supports.cells, supports.valid, self.sigma_f)
        votes = posterior(ratios, self.sigma_g)
        if supports.valid is None:
            return ratios, votes
        # A smaller support has a smaller grid of hypotheses, at the far corner.
        growth = (0, queries.shape[2] - 1, 0, queries.shape[1] - 1)
        return ratios, votes * F.pad(supports.valid.flip(1, 2).to(votes), growth, "replicate")

    def __call__(
        self, queries: Tensor, supports: StarSupports, second_queries: Tensor | None = None
    ) -> StarMatch:
        """Match (Q, I, J, D) grids. `second_queries` come from stage two's own backbone."""
        queries = F.normalize(queries, dim=-1)
        ratios, votes = self.vote(queries, supports)
        best = votes.flatten(2).max(2).values
        with torch.set_grad_enabled(torch.is_grad_enabled() and not self.detach_evidence):
            on_query, on_support = back_project(ratios, find_peaks(votes, self.eta), self.sigma_g)
        if second_queries is not None:
            queries = F.normalize(second_queries, dim=-1)
        stage_two = self._stage_two(queries, supports, on_query, on_support)
        return StarMatch(best @ supports.class_means.T, stage_two, best, on_query, on_support)

    def _stage_two(
        self, queries: Tensor, supports: StarSupports, on_query: Tensor, on_support: Tensor
    ) -> Tensor:
        if not self.attend:
            on_query, on_support = torch.ones_like(on_query), torch.ones_like(on_support)
            if supports.valid is not None:
                on_support = on_support * supports.valid
        query_weights, support_weights = (
            F.normalize(evidence.flatten(2), p=1, dim=2) for evidence in (on_query, on_support)
        )
        of_query = supports.class_means @ query_weights @ queries.flatten(1, 2)
        of_supports = support_weights.transpose(0, 1) @ supports.pooled_cells.flatten(1, 2)
        of_class = torch.einsum("cs,sqd->qcd", supports.class_means, of_supports)
        return -(of_query - of_class).square().sum(-1)
