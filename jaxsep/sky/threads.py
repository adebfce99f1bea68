"""Work on several channels at once. NumPy and ducc0 release the GIL, so threads are enough."""

import ducc0

MAX_WORKERS = 4
"""Each holds a transform's scratch memory, and the transforms use every core by themselves."""


def workers() -> int:
    """How many channels are worked on at a time."""
    return min(ducc0.misc.thread_pool_size(), MAX_WORKERS)
