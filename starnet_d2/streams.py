"""Going through many items: in threads, in batches, and with a bar."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import torch
from tqdm import tqdm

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


def progress(total: int, what: str, unit: str = "photo") -> tqdm:
    """A bar that shows on a terminal only."""
    return tqdm(total=total, desc=what, unit=unit, disable=None, leave=False)
