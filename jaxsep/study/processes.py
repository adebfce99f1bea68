"""What the processes of one study tell each other, through JAX's collectives.

Each function here is called by every process, in the same order. Alone, a process tells itself.
"""

import hashlib
from collections.abc import Callable

import jax
import numpy as np
from jax.experimental.multihost_utils import broadcast_one_to_all, process_allgather

from jaxsep.devices import power_of_two
from jaxsep.errors import InputError


def gather(message: bytes) -> list[bytes]:
    """Every process's message, in order."""
    if jax.process_count() == 1:
        return [message]
    lengths = process_allgather(np.array(len(message)))
    padded = process_allgather(_padded(message, lengths.max()))
    return [row[:length].tobytes() for row, length in zip(padded, lengths, strict=True)]


def from_the_first(task: Callable[[], bytes]) -> bytes:
    """Run `task` in process 0 alone. Every process gets its result, or its `InputError`."""
    if jax.process_count() == 1:
        return task()
    try:
        message, failed = task() if jax.process_index() == 0 else b"", False
    except InputError as error:
        message, failed = str(error).encode(), True
    length, failed = broadcast_one_to_all(np.array([len(message), failed]))
    message = broadcast_one_to_all(_padded(message, length))[:length].tobytes()
    if failed:
        raise InputError(message.decode())
    return message


def require_agreement(settings: str) -> None:
    """Refuse processes that would not be working on the same study."""
    if jax.device_count() != jax.process_count() * jax.local_device_count():
        raise InputError("every process of a study needs the same number of devices")
    if len(set(gather(hashlib.sha256(settings.encode()).digest()))) > 1:
        raise InputError(
            "the processes differ in their settings, input files or package versions; "
            "to run separate studies under Slurm, give each --processes 1"
        )


def _padded(message: bytes, longest: int) -> np.ndarray:
    return np.frombuffer(message.ljust(power_of_two(longest + 1), b"\0"), np.uint8)
