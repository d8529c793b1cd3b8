"""Decoding photos in the background while the model encodes them."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TypeVar

import torch
from detectron2.config import CfgNode
from tqdm import tqdm

from ..data.records import Record
from ..modeling import StarNet
from ..modeling.structures import Features
from ..modeling.support import Support

Item = TypeVar("Item")
Result = TypeVar("Result")


def prefetched(
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    """`map` in threads that run a bounded way ahead, so that memory stays flat."""
    with ThreadPoolExecutor(max(1, min(ahead, torch.get_num_threads() // 2))) as pool:
        waiting: deque[Future[Result]] = deque()
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    stream = iter(items)
    while batch := list(islice(stream, size)):
        yield batch


def batch_size(cfg: CfgNode) -> int:
    """Photos encoded at once: on a CPU, about as many as keep the activations in its cache."""
    pixels = 60_000 if cfg.MODEL.DEVICE == "cpu" else 4_000_000
    return max(1, pixels // cfg.INPUT.SIZE**2)


def progress(total: int, what: str, unit: str = "photo") -> tqdm:
    """A bar that shows on a terminal only."""
    return tqdm(total=total, desc=what, unit=unit, disable=None, leave=False)


@torch.no_grad()
def encode_records(
    cfg: CfgNode, model: StarNet, records: Sequence[Record], what: str
) -> Iterator[tuple[list[Record], list[Features]]]:
    size = batch_size(cfg)
    mapped = prefetched(model.mapper, records, 2 * size)
    with progress(len(records), what) as bar:
        for batch, inputs in zip(batches(records, size), batches(mapped, size)):
            yield batch, model.encode(inputs)
            bar.update(len(batch))


def encode_once(
    cfg: CfgNode,
    model: StarNet,
    records: Iterable[Record],
    what: str,
    keep: Callable[[Features], Result],
) -> dict[str, Result]:
    """What `keep` makes of each distinct photo's features, by file name."""
    distinct = list({record["file_name"]: record for record in records}.values())
    return {
        record["file_name"]: keep(photo)
        for batch in encode_records(cfg, model, distinct, what)
        for record, photo in zip(*batch)
    }


def remember_supports(
    cfg: CfgNode, model: StarNet, records: Iterable[Record]
) -> dict[str, Support]:
    supports = encode_once(cfg, model, records, "Supports", model.scorer.remember)
    return {file: replace(support, name=Path(file).name) for file, support in supports.items()}
