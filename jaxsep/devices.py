"""Which devices do the work, and how a batch of skies and their draws is shared among them."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxsep.errors import InputError
from jaxsep.trees import Tree


def on_cpu() -> bool:
    """Whether JAX computes on the host's own cores, in the host's own memory."""
    return jax.default_backend() == "cpu"


def device_memory() -> int:
    """The bytes that JAX may use on each accelerator."""
    return jax.local_devices()[0].memory_stats()["bytes_limit"]


def require_device(kind: str | None) -> None:
    """Start JAX, and refuse to go on if "gpu" is wanted and it has none."""
    try:
        found = jax.default_backend()
    except (RuntimeError, AssertionError) as error:  # The latter if it skipped every platform.
        platforms = jax.config.jax_platforms  # type: ignore[attr-defined]
        cause = f"JAX_PLATFORMS={platforms} is not available" if platforms else error
        raise InputError(f"JAX found no device to run on: {cause}") from error
    if kind == "gpu" and found != "gpu":
        raise InputError(
            "--device gpu was asked for, but JAX finds no GPU: check the driver and JAX_PLATFORMS, "
            "and install jaxsep with its cuda extra"
        )


def describe_devices() -> str:
    """Such as "cpu", or "8 × gpu (NVIDIA H100) in 2 processes"."""
    first, count, processes = jax.local_devices()[0], jax.device_count(), jax.process_count()
    name = "cpu" if first.platform == "cpu" else f"{first.platform} ({first.device_kind})"
    return f"{count} × " * (count > 1) + name + f" in {processes} processes" * (processes > 1)


class Share(NamedTuple):
    """How many skies go at once, and a grid of devices whose rows share them.

    The devices of one row share the draws of its skies.
    """

    skies: int
    mesh: Mesh

    def pad(self, batch: Tree) -> Tree:
        """Repeat a batch's last sky until it fills every row, so that all batches are alike."""
        size = self.mesh.shape["sky"] * math.ceil(self.skies / self.mesh.shape["sky"])
        return jax.tree.map(
            lambda part: part if len(part) == size else part.take(np.arange(size), 0, mode="clip"),
            batch,
        )

    def rounds(self, indices: range) -> list[range]:
        """`indices`, cut into batches."""
        return [indices[i : i + self.skies] for i in range(0, len(indices), self.skies)]


def share_out(devices: Sequence[Any], skies: int, most_each: int = 1) -> Share:
    """Give each device up to `most_each` of the skies at once, or part of one sky's draws."""
    count = len(devices)
    each = min(most_each, power_of_two(skies / count))
    rows = max(size for size in range(1, min(skies, count) + 1) if count % size == 0)
    mesh = Mesh(np.reshape(devices, (rows, -1)), ("sky", "draw"))
    return Share(count * each if skies > count else skies, mesh)


def cheap_skies_each() -> int:
    """`most_each`, for skies that need no pixels: enough to hide the cost of launching them."""
    return 16 if on_cpu() else 1024


def power_of_two(least: float) -> int:
    """The first from 1 up that is at least so large. Sizes are rounded thus to compile seldom."""
    return 2 ** (math.ceil(least) - 1).bit_length()


def over_skies(function: Callable[[Any], Any], batch: Any, mesh: Mesh, at_once: int) -> Any:
    """`function` of each sky of a padded batch, on each device of that sky's row.

    The result has the leading axes (device of the row, sky). No device waits for another.
    """

    def on_one_device(skies: Any) -> Any:
        size = min(at_once, len(jax.tree.leaves(skies)[0]))
        found = lax.map(function, skies, batch_size=size if size > 1 else None)
        return jax.tree.map(lambda part: part[None], found)

    given, returned = PartitionSpec("sky"), PartitionSpec("draw", "sky")
    return jax.shard_map(
        on_one_device, mesh=mesh, in_specs=given, out_specs=returned, check_vma=False
    )(batch)


def fetch(tree: Tree, mesh: Mesh) -> Tree:
    """A sharded result as NumPy arrays, whole in every process."""
    if not all(getattr(part, "is_fully_addressable", True) for part in jax.tree.leaves(tree)):
        tree = _replicate(mesh)(tree)
    return jax.device_get(tree)


@cache
def _replicate(mesh: Mesh) -> Callable[[Tree], Tree]:
    return jax.jit(lambda tree: tree, out_shardings=NamedSharding(mesh, PartitionSpec()))
