"""Tuning a vote head on the boxes that a user drew."""

from collections.abc import Iterable
from itertools import islice

import torch
from torch import Tensor
from torchvision.ops import box_area

from ..masks import object_masks
from ..structures import REJECTED, Shown, View
from .vote_head import Targets, VoteHead, vote_losses

MOST_PICTURES = 300
_RATE = 0.001
#: How much it counts that a cell is on no object, by whether the user checked the photo.
_TRUST = {False: 0.06, True: 0.3}


def _targets(view: View, shown: Shown) -> Targets | None:
    objects = shown.objects.where(shown.objects.labels != REJECTED)
    boxes = view.objects(objects.where(objects.weights > 0)).boxes.to(view.candidates.boxes)
    if not len(boxes):
        return None
    empty = object_masks(view, view.from_photo(objects.boxes)).sum(0) == 0
    # A cell that several objects claim goes to the one that it is most central to, or the smallest.
    masks = object_masks(view, boxes)
    owners = (masks * box_area(boxes)[:, None] ** -0.25).argmax(0)
    on_object = masks.gather(0, owners[None])[0] > 0.4
    counts = torch.bincount(owners, on_object, len(boxes)).clamp(min=1)
    grid = boxes.new_tensor(view.features.cells.shape[1::-1] * 2)
    trust = torch.where(on_object, 1.0, _TRUST[shown.checked] * empty)
    return Targets(boxes[owners] * grid, (on_object / counts[owners]).float(), trust)


@torch.enable_grad()
def tune(head: VoteHead, photos: Iterable[Shown], steps: int, strength: float) -> None:
    """`steps` are for 50 pictures, and grow with the root of their number."""
    pairs = ((view, _targets(view, shown)) for shown in photos for view in shown.views)
    usable = ((view.features.layers, targets) for view, targets in pairs if targets)
    pictures: list[tuple[tuple[Tensor, Tensor], Targets]] = [
        (head.describe(layers[None]), Targets(*(part[None] for part in targets)))
        for layers, targets in islice(usable, MOST_PICTURES)
        if layers is not None
    ]
    if not pictures:
        return
    steps = max(10, round(steps * (len(pictures) / 50) ** 0.5))
    optimizer = torch.optim.AdamW(head.requires_grad_().train().parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, _RATE * strength, steps, pct_start=0.15
    )
    device = pictures[0][1].boxes.device
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(0)
        epochs = [torch.randperm(len(pictures)) for _ in range(1 + steps // len(pictures))]
        for index in torch.cat(epochs)[:steps].tolist():
            inputs, targets = pictures[index]
            torch.stack(list(vote_losses(head(*inputs), targets).values())).sum().backward()
            torch.nn.utils.clip_grad_norm_(head.parameters(), 2)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
    head.requires_grad_(False).eval()
