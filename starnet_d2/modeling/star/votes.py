"""Matching, voting and back-projection (Eqs. 2 to 7).

A match of (i, j) with (l, m) votes for the hypothesis (i - l, j - m), up to a constant. The
Gaussian around that vote is separable, so voting and back-projection are each two small matrix
products, with no scatter.
"""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor


def likelihood_ratios(
    queries: Tensor, supports: Tensor, valid: Tensor | None, sigma: float
) -> Tensor:
    """Eqs. 2 to 4, on unit vectors.

    Args:
        queries: (Q, I, J, D).
        supports: (S, L, M, D). Their type is the one that the product is computed in.
        valid: (S, L, M), False where a support's grid is padding.

    Returns:
        (Q, S, I, L, J, M), in the queries' type.
    """
    logits = F.linear((queries / sigma**2).to(supports.dtype), supports.flatten(0, 2))
    if valid is not None:
        logits = logits.masked_fill(~valid.flatten(), -torch.inf)
    ratios = logits.softmax(-1, dtype=queries.dtype).unflatten(-1, supports.shape[:3])
    return ratios.permute(0, 3, 1, 4, 2, 5).contiguous()


@lru_cache(maxsize=256)
@torch.inference_mode(False)
def _gaussian(
    query: int, support: int, sigma: float, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """(query * support, query + support - 1): each pair's vote along one axis."""
    targets = torch.arange(query)[:, None] - torch.arange(support) + support - 1
    distances = (targets.reshape(-1, 1) - torch.arange(query + support - 1)).to(dtype)
    weights = torch.exp(-0.5 * (distances / sigma) ** 2)
    # The far tail adds nothing, and would make products denormal, which CPUs are slow at.
    return weights.masked_fill(weights < 1e-9, 0).to(device)


def _kernels(ratios: Tensor, sigma: float) -> tuple[Tensor, Tensor]:
    rows = _gaussian(*ratios.shape[2:4], sigma, ratios.dtype, ratios.device)
    columns = _gaussian(*ratios.shape[4:6], sigma, ratios.dtype, ratios.device)
    return rows, columns


def posterior(ratios: Tensor, sigma: float) -> Tensor:
    """Eq. 5 and its smoothing: (Q, S, I, L, J, M) to (Q, S, Y, X)."""
    rows, columns = _kernels(ratios, sigma)
    return ((ratios.flatten(4).flatten(2, 3) @ columns).mT @ rows).mT


def find_peaks(votes: Tensor, eta: float | None) -> Tensor:
    """The hypotheses that iterative NMS visits, as a mask. With no `eta`, the highest alone.

    Each round takes every hypothesis that beats its remaining 3x3 neighbours. That gives the set
    which taking them one by one would give, in a few rounds however many peaks there are.
    """
    height, width = votes.shape[-2:]
    flat = votes.detach().reshape(-1, height * width)
    if eta is None:
        return F.one_hot(flat.argmax(1), height * width).bool().view(votes.shape)
    # With the pairs as channels in the innermost axis, pooling is vectorised over them.
    left = flat.masked_fill(flat < eta * flat.amax(1, keepdim=True), 0).T.contiguous()
    left = left.view(1, height, width, -1).permute(0, 3, 1, 2)
    own = torch.arange(height * width, device=votes.device).view(height, width)
    peaks = torch.zeros_like(left)
    # To ask whether any are left would make a GPU wait, so it runs rounds enough to cross the grid.
    on_cpu = votes.device.type == "cpu"
    for _ in range(height * width if on_cpu else height + width):
        if on_cpu and not left.sum() > 0:
            break
        winners = F.max_pool2d(left, 3, 1, 1, return_indices=True)[1]
        found = (winners == own) * left.sign()
        peaks += found
        left = left * (1 - F.max_pool2d(found, 3, 1, 1))
    return peaks.bool().reshape(votes.shape)


def back_project(ratios: Tensor, peaks: Tensor, sigma: float) -> tuple[Tensor, Tensor]:
    """Eq. 7, summed over the peaks: evidence on the query (Q, S, I, J) and support (Q, S, L, M)."""
    rows, columns = _kernels(ratios, sigma)
    agreement = (peaks.to(ratios.dtype).mT @ rows.T).mT.contiguous() @ columns.T
    evidence = ratios * agreement.view(ratios.shape)
    return evidence.sum(3).sum(-1), evidence.sum(2).sum(-2)
