"""Going through many items: in threads, in batches, and with a bar."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import torch
from tqdm import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")


def _mapped(
    pool: ThreadPoolExecutor, function: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    with pool:
        waiting: deque[Future[Result]] = deque()
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def prefetched(
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    """`map` in threads that run a bounded way ahead, so that memory stays flat."""
    pool = ThreadPoolExecutor(max(1, min(ahead, torch.get_num_threads() // 2)))
    return _mapped(pool, function, items, ahead)


def _use_threads(count: int) -> None:
    torch.get_num_threads()  # A thread's first use of PyTorch would undo the setting.
    torch.set_num_threads(count)


def side_by_side(
    function: Callable[[Item], Result], items: Iterable[Item], most: int
) -> Iterator[Result]:
    """`map` on up to `most` items at once, each with a share of PyTorch's threads. That is faster
    than all threads on one item, as a photo's many small operations keep only one busy.
    """
    threads, rest = torch.get_num_threads(), iter(items)
    # Only under OpenMP does each thread have a count of its own.
    first = list(islice(rest, min(most, threads) if torch.backends.openmp.is_available() else 1))
    if len(first) < 2:
        yield from map(function, chain(first, rest))
        return
    pool = ThreadPoolExecutor(len(first), "", _use_threads, (threads // len(first),))
    try:
        yield from _mapped(pool, function, chain(first, rest), len(first) + 1)
    finally:
        torch.set_num_threads(threads)  # New threads start with the count that was set last.


def batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    stream = iter(items)
    while batch := list(islice(stream, size)):
        yield batch


def grouped(
    items: Sequence[Item],
    shape: Callable[[Item], Sequence[int]],
    run: Callable[[list[Item]], Iterable[Result]],
    most: float = math.inf,
) -> list[Result]:
    """Run on batches of one shape and at `most` so many elements: padding would change results."""
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for index, item in enumerate(items):
        groups[tuple(shape(item))].append(index)
    results: dict[int, Result] = {}
    for indices in groups.values():
        step = int(min(len(indices), max(1, most / math.prod(shape(items[indices[0]])))))
        for start in range(0, len(indices), step):
            batch = indices[start : start + step]
            results.update(zip(batch, run([items[index] for index in batch])))
    return [results[index] for index in range(len(items))]


def progress(total: int, what: str, unit: str = "photo") -> tqdm:
    """A bar that shows on a terminal only."""
    return tqdm(total=total, desc=what, unit=unit, disable=None, leave=False)
