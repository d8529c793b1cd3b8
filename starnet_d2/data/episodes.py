"""Drawing supports and N-way K-shot episodes, from image-level labels alone."""

import zlib
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import InputError, listing
from .records import Dataset, Record, classes_in

_CANDIDATES_PER_PHOTO = 8


@dataclass(frozen=True)
class Episode:
    #: The dataset's label of each way. The other labels here count ways.
    classes: list[int]
    supports: list[Record]
    support_labels: list[int]
    queries: list[Record]
    query_labels: list[int]

    def rivals(self) -> np.ndarray:
        """(queries, ways): a query's own class, and those that are not in its photo."""
        absent = np.array([[c not in classes_in(q) for c in self.classes] for q in self.queries])
        absent[np.arange(len(self.queries)), self.query_labels] = True
        return absent


def classes_with(dataset: Dataset, photos: int) -> list[str]:
    """The classes that have at least this many photos."""
    return [name for name, found in zip(dataset.classes, dataset.photos_of) if len(found) >= photos]


def require_photos(dataset: Dataset, photos: int, remedy: str) -> None:
    counts = zip(dataset.classes, map(len, dataset.photos_of))
    short = [f"{name} ({count})" for name, count in counts if count < photos]
    if short:
        raise InputError(
            f"Each class of {dataset.name} needs {photos} photos, and these have too few: "
            f"{listing(short)}. Add photos, or {remedy}."
        )


def draw_supports(dataset: Dataset, shots: int, seed: int) -> list[list[Record]]:
    """Each class's supports, at random. More shots extend fewer.

    As a user would, it takes photos that show none of the other classes while there are any.
    """
    require_photos(dataset, shots, "ask for fewer shots")
    supports = []
    for name, photos in zip(dataset.classes, dataset.photos_of):
        rng = np.random.default_rng([seed, zlib.crc32(name.encode("utf-8", "replace"))])
        shuffled = (dataset.records[index] for index in rng.permutation(photos))
        supports.append(sorted(shuffled, key=lambda record: len(classes_in(record)) > 1)[:shots])
    return supports


def held_out(
    labels: Sequence[Collection[Hashable]], share: float, keep: int, seed: int = 0
) -> set[int]:
    """From each photo's labels, the photos that make `share` of each class's. Each keeps `keep`."""
    total = Counter(label for own in labels for label in own)
    left, held = total.copy(), set()
    for index in np.random.default_rng(seed).permutation(len(labels)).tolist():
        own = labels[index]
        if any(left[c] > (1 - share) * total[c] for c in own) and all(left[c] > keep for c in own):
            held.add(index)
            left.subtract(own)
    return held


def hold_out(dataset: Dataset, fraction: float, keep: int) -> tuple[Dataset, Dataset]:
    """Training and validation photos. Each class keeps `keep` photos for training."""
    held = held_out([record["labels"] for record in dataset.records], fraction, keep)
    return (
        dataset.with_records(r for i, r in enumerate(dataset.records) if i not in held),
        dataset.with_records(r for i, r in enumerate(dataset.records) if i in held),
    )


class EpisodeSampler:
    """An episode is a function of its key, so a resumed run needs no sampler state.

    Its cost does not grow with the dataset. No photo is both a support and a query. Where photos
    show several classes, a class may get fewer queries than asked for.
    """

    def __init__(self, dataset: Dataset, ways: int, shots: int, queries: int) -> None:
        if min(ways, shots, queries) < 1:
            raise InputError("Ways, shots and queries must each be at least 1.")
        require_photos(dataset, shots + queries, "lower the episodes' SHOTS or QUERIES")
        if len(dataset.classes) < ways:
            raise InputError(
                f"{dataset.name} has {len(dataset.classes)} classes, and an episode needs {ways}. "
                "Lower the episodes' WAYS."
            )
        self.dataset, self.ways, self.shots, self.queries = dataset, ways, shots, queries

    def __call__(self, *key: int) -> Episode:
        rng = np.random.default_rng(key)
        for _ in range(100):
            episode = self._draw(rng)
            if episode.queries:
                return episode
        raise InputError(
            f"The classes of {self.dataset.name} share so many photos that the supports leave no "
            "query. Add photos, or lower the episodes' WAYS or SHOTS."
        )

    def _candidates(
        self, rng: np.random.Generator, label: int, count: int, taken: Collection[int]
    ) -> list[int]:
        photos = self.dataset.photos_of[label]
        drawn = rng.choice(len(photos), min(len(photos), count + len(taken)), replace=False)
        return [photos[i] for i in drawn if photos[i] not in taken][:count]

    def _draw(self, rng: np.random.Generator) -> Episode:
        records = self.dataset.records
        classes = rng.choice(len(self.dataset.classes), self.ways, replace=False).tolist()
        supports: list[int] = []
        for label in classes:
            # A support that shows a rival class would vote for the wrong side: take it last.
            found = self._candidates(rng, label, self.shots * _CANDIDATES_PER_PHOTO, ())
            found.sort(key=lambda index: len(classes_in(records[index]).intersection(classes)))
            supports += found[: self.shots]
        taken = set(supports)
        queries, query_labels = [], []
        for way, label in enumerate(classes):
            found = self._candidates(rng, label, self.queries, taken)
            taken.update(found)
            queries += [records[index] for index in found]
            query_labels += [way] * len(found)
        support_labels = [way for way in range(self.ways) for _ in range(self.shots)]
        return Episode(
            classes, [records[index] for index in supports], support_labels, queries, query_labels
        )
