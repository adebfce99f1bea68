"""Work on several maps at once. NumPy and ducc0 release the GIL, so threads are enough."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import ducc0

Result = TypeVar("Result")

MAX_WORKERS = 4
"""Each holds a transform's scratch memory, and the transforms use every core by themselves."""


def workers() -> int:
    """How many maps are worked on at a time."""
    return min(ducc0.misc.thread_pool_size(), MAX_WORKERS)


def in_parallel(task: Callable[..., Result], *arguments: Iterable) -> list[Result]:
    """Like `map`. One map's transform keeps the cores busy while another is in NumPy."""
    with ThreadPoolExecutor(workers()) as pool:
        return list(pool.map(task, *arguments))
