"""α as the searches for a budget and for the worst case see it: quick to compile, and safe."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxsep.calibration.draws import score_gains
from jaxsep.calibration.methods import Method, Root
from jaxsep.calibration.scores import Scores, response
from jaxsep.calibration.summary import Summary


def alphas(
    method: Method, summary: Summary, delta: Float[Array, "channel draw"], root: Root
) -> Float[Array, "draw"]:
    """α for each draw. A draw whose fit fails is NaN, and adds nothing to a gradient."""
    return score_gains(method, _from_weights, summary, _without_nan_gradient(delta), root)["alpha"]


def _from_weights(summary: Summary, weights: Array) -> Scores:
    """`response` itself would take the ILC's shortcut, whose n² terms are slow to compile."""
    return response(summary, weights)


@jax.custom_vjp
def _without_nan_gradient(values: Array) -> Array:
    return values


_without_nan_gradient.defvjp(
    lambda values: (values, None), lambda _, slope: (jnp.where(jnp.isfinite(slope), slope, 0),)
)
