"""The transformation network: from two primitives to the classifier of their pair."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .primitives import Labelled, matches

_PHOTOS_PER_STEP = 256
_STEPS = 200
_STEPS_PER_PAIR = 0.5

#: From (P, 2) pairs to their (P, D + 1) linear classifiers.
Compose = Callable[[Tensor], Tensor]


def train_network(inputs: Compose, data: Labelled, start: Compose | None = None) -> Compose:
    """Fit a 3-layer MLP on the seen pairs, with binary cross-entropy.

    `inputs` gives the network's input for each pair. With `start`, it learns a correction to that.
    """
    seen, width = data.pairs.unique(dim=0), data.features.shape[1]
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.manual_seed(0)
        last = nn.Linear(3 * width // 2, width)
        network = nn.Sequential(
            nn.Linear(inputs(seen).shape[1], 3 * width),
            nn.LeakyReLU(0.1),
            nn.Linear(3 * width, 3 * width // 2),
            nn.LeakyReLU(0.1),
            last,
        )
        if start:
            nn.init.zeros_(last.weight)
            nn.init.zeros_(last.bias)

        def compose(pairs: Tensor) -> Tensor:
            return network(inputs(pairs)) + (start(pairs) if start else 0)

        steps = _STEPS + int(_STEPS_PER_PAIR * len(seen))
        rate = 1e-4 if start else 1e-3
        optimizer = torch.optim.AdamW(network.parameters(), rate, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        for _ in range(steps):
            batch = data.where(torch.randint(len(data.pairs), (_PHOTOS_PER_STEP,)))
            pairs = batch.pairs.unique(dim=0)
            truth = matches(batch.pairs, pairs).float()
            balance = torch.tensor(max(1, len(pairs) - 1) ** 0.5)
            logits = batch.features @ compose(pairs).T
            optimizer.zero_grad()
            F.binary_cross_entropy_with_logits(logits, truth, pos_weight=balance).backward()
            optimizer.step()
            schedule.step()
    network.requires_grad_(False)
    return compose


def from_table(table: Tensor, rows: Callable[[Tensor], Tensor]) -> Compose:
    """A pair's input: the table's rows for its attribute and its object, at one length."""
    scaled = F.normalize(table) * table.shape[1] ** 0.5
    return lambda pairs: scaled[rows(pairs)].flatten(1)
