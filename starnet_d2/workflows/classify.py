"""Supports and photos in; each photo's likeliest class out."""

from collections.abc import Iterator, Sequence

from ..errors import InputError
from ..files import PathLike
from .detect import DetectorSource, list_queries


def classify(
    source: DetectorSource, queries: Sequence[PathLike]
) -> Iterator[tuple[str, str, float] | InputError]:
    """Each photo's file, class and probability, or the error that it raised."""
    files = list_queries(queries)
    predictor = source.open(files)
    for file, result in zip(files, predictor.stream(files)):
        if isinstance(result, InputError):
            yield result
        else:
            probability, label = result[1]["logits"].softmax(0).max(0)
            yield file, predictor.classes[label], float(probability)
