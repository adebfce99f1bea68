"""Batches of results: trees of arrays with a leading axis."""

from typing import Any, TypeVar

import jax
import numpy as np

Tree = TypeVar("Tree")


def stack(trees: list[Tree]) -> Tree:
    """One tree of NumPy arrays, with a leading axis over `trees`."""
    return jax.tree.map(lambda *parts: np.stack(parts), *trees)


def join(trees: list[Tree]) -> Tree:
    """Batches of NumPy arrays, one after another."""
    return jax.tree.map(lambda *parts: np.concatenate(parts), *trees)


def pick(tree: Tree, index: Any) -> Tree:
    """The inverse of `stack`, for one index; or any other part of the leading axes."""
    return jax.tree.map(lambda part: part[index], tree)
