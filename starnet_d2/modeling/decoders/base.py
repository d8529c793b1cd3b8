"""What every decoder does."""

from collections.abc import Iterable, Sequence

from torch import Tensor, nn

from ..structures import Candidates, Features, Found, Heatmaps, Shown, View

#: A support with the heatmaps of its views.
Scored = tuple[list[Heatmaps], Shown]


class Decoder(nn.Module):
    def propose(self, pictures: Sequence[Features]) -> list[Candidates]:
        """The objects of any class in each of some pictures of one shape."""
        raise NotImplementedError

    def forward(
        self, heatmaps: Sequence[Heatmaps], views: Sequence[View], midpoints: Tensor, floor: float
    ) -> Found:
        """A photo's boxes from `floor` up, from its views, the first of which is of all of it.

        Each class's entry in `midpoints` is the decoder's own score that is reported as 0.5.
        """
        raise NotImplementedError

    def midpoint(self, supports: Iterable[Scored], shots: float) -> float:
        """The score that parts right from wrong boxes best. It need not read all the supports."""
        raise NotImplementedError

    def tuned(self, pictures: Iterable[Shown], strength: float) -> "Decoder":
        """A decoder that has learned from the user's boxes, with a `strength` of up to 1. It need
        not read them all.
        """
        raise NotImplementedError

    def knowing(self, marked: Sequence[Shown], others: Sequence[Shown], classes: int) -> "Decoder":
        """One with the same candidates, that has learned the classes from its views of photos in
        which the user `marked` the objects, and of `others`.
        """
        raise NotImplementedError

    def restored(self, state: dict[str, Tensor]) -> "Decoder":
        """What those two gave, from its `state_dict`."""
        raise NotImplementedError


def best_first(scores: Tensor, floor: float, most: int, fewest: int = 0) -> Tensor:
    count = (scores >= max(floor, 1e-12)).sum().clamp(fewest, most)
    return scores.argsort(descending=True, stable=True)[:count]


def rescored(scores: Tensor, midpoints: Tensor | float) -> Tensor:
    """Scores in the same order, on which each midpoint has become 0.5."""
    odds = scores * (1 - midpoints)
    return odds / (odds + (1 - scores) * midpoints)
