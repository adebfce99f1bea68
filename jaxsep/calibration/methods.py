"""The methods as the Monte Carlo sees them: from a sky's summary and gains to weights."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from jaxsep.calibration.scale_cells import DOMAINS
from jaxsep.calibration.summary import Summary
from jaxsep.devices import on_cpu
from jaxsep.errors import InputError, unknown
from jaxsep.separation.ilc import solve_ilc
from jaxsep.separation.robust import robust_weights
from jaxsep.separation.unmixing import cmb_weights

Gains = Float[Array, "channel draw"]
Root = Float[Array, "channel channel"]
Weights = Float[Array, "region channel draw"]

Method = Callable[[Summary, Gains, Root], Weights]
"""Gives v = G w, the weights as they act on the error-free maps, or NaN for a failed fit. Its last
argument is the square root of the gain prior."""

WeightFunction = Callable[[Float[Array, "channel channel"]], Float[Array, "channel"]]
"""A user's method: weights from the covariance of the miscalibrated maps, written in JAX."""

Methods = str | WeightFunction | Sequence[str | WeightFunction] | Mapping[str, str | WeightFunction]


def _ilc(sky: Summary, gains: Gains, root: Root) -> Weights:
    def one(cov: Array, gain: Array) -> Array:
        return solve_ilc(cov, 1 / gain, None if sky.null is None else sky.null / gain[None])[0]

    return jax.vmap(jax.vmap(one, (None, 1), 1), (0, None))(sky.cov, gains)


def _fastica(sky: Summary, gains: Gains, root: Root) -> Weights:
    if sky.fastica is None:
        raise InputError("FastICA was not fitted to these skies: that needs their pixels again")
    over_draws = jax.vmap(cmb_weights, (None, None, 1), (1, 0))
    weights, _ = over_draws(sky.fastica, jnp.ones(len(gains)), gains)
    return jnp.broadcast_to(weights * gains, (len(sky.cov), *gains.shape))


def _robust_ilc(sky: Summary, gains: Gains, root: Root) -> Weights:
    cmb = jnp.ones(len(gains))
    at_once = max(2**13 // sky.cov.size, 1)  # Larger batches leave a CPU's cache.
    return _refit(lambda cov: robust_weights(cov, cmb, root, sky.null), sky, gains, at_once)


@dataclass(frozen=True)
class _UsersMethod:
    """Equal for equal functions that do the same, so that it compiles once. See `as_they_are`."""

    weigh: WeightFunction = field(hash=False)
    program: str = ""

    def __call__(self, sky: Summary, gains: Gains, root: Root) -> Weights:
        # Draw by draw, since it may call LAPACK (see `inverse_root`).
        return _refit(self.weigh, sky, gains, 1)


def _refit(weigh: WeightFunction, sky: Summary, gains: Gains, at_once_on_cpu: int) -> Weights:
    """Weights fitted afresh to G R G."""

    def one(gain: Float[Array, "channel"]) -> Float[Array, "region channel"]:
        weights = jnp.asarray(jax.vmap(weigh)(sky.cov * jnp.outer(gain, gain)[None]))
        return weights * gain[None]

    at_once = draws = gains.shape[1]
    if on_cpu():  # A divisor, or the remainder would be compiled again.
        at_once = max(size for size in range(1, at_once_on_cpu + 1) if draws % size == 0)
    return jnp.moveaxis(lax.map(one, gains.T, batch_size=at_once), 0, -1)


@dataclass(frozen=True)
class InDomain:
    """A method that is fitted in each bin of ℓ, or each neighbourhood of a needlet band."""

    domain: str
    method: Method

    @property
    def __name__(self) -> str:
        return f"{self.domain}-{_name(getattr(self.method, 'weigh', self.method)).strip('_')}"

    def __call__(self, sky: Summary, gains: Gains, root: Root) -> Weights:
        return self.method(sky, gains, root)


def in_domain(domain: str, weigh: WeightFunction) -> WeightFunction:
    """Your own weight function, as a method of the "harmonic" or the "needlet" domain."""
    if domain not in DOMAINS:
        raise unknown("domain", domain, DOMAINS)
    return InDomain(domain, _UsersMethod(weigh))  # type: ignore[return-value]


BUILT_IN: dict[str, Method] = {"ilc": _ilc, "fastica": _fastica, "robust-ilc": _robust_ilc}
BUILT_IN |= {f"{domain}-ilc": InDomain(domain, _ilc) for domain in DOMAINS}
BUILT_IN |= {f"robust-{domain}-ilc": InDomain(domain, _robust_ilc) for domain in DOMAINS}


def as_methods(methods: Methods) -> dict[str, Method]:
    """Built-in methods by name, and users' functions under their own names or a mapping's keys."""
    if isinstance(methods, Mapping):
        named = list(methods.items())
    else:
        listed = [methods] if isinstance(methods, str) or callable(methods) else methods
        named = [(_name(method), method) for method in listed]
    names = [name for name, _ in named]
    if not names or len(set(names)) < len(names):
        raise InputError(f"give at least one method, and no name twice: {names}; a dict names them")
    for name, method in named:
        if not callable(method) and not (isinstance(method, str) and method in BUILT_IN):
            raise unknown("method", method, BUILT_IN)
        if name in BUILT_IN and method != name:
            raise InputError(
                f"{name!r} is a built-in method's name: pass that text, or rename your function"
            )
    return {name: _as_method(method) for name, method in named}


def _name(method: object) -> str:
    function = getattr(method, "func", method)  # Of a `functools.partial`.
    return getattr(
        function, "__name__", method if isinstance(method, str) else type(method).__name__
    )


def _as_method(method: str | WeightFunction) -> Method:
    if isinstance(method, InDomain):
        return method
    return _UsersMethod(method) if callable(method) else BUILT_IN[method]


def as_they_are(methods: Mapping[str, Method], channels: int) -> dict[str, Method]:
    """The methods, with users' functions checked and known by what they compute now.

    JAX would otherwise reuse the code that it compiled before one of their globals changed.
    """

    def traced(name: str, method: Method) -> Method:
        if isinstance(method, InDomain):
            return replace(method, method=traced(name, method.method))
        if not isinstance(method, _UsersMethod):
            return method
        weigh, cov = method.weigh, jax.ShapeDtypeStruct((channels, channels), float)
        try:
            lowered = jax.jit(lambda cov: jnp.asarray(weigh(cov))).lower(cov)
        except jax.errors.JAXTypeError as error:
            raise InputError(
                f"the method {name!r} must work under jax.jit: use jax.numpy in place of NumPy, "
                "and jnp.where in place of if"
            ) from error
        if (shape := lowered.out_info.shape) != (channels,):
            raise InputError(f"the method {name!r} must give one weight per channel, not {shape}")
        return _UsersMethod(weigh, lowered.as_text())

    return {name: traced(name, method) for name, method in methods.items()}


def domains_of(methods: Mapping[str, Method]) -> list[str]:
    """The domains that a summary must have cells in."""
    return sorted({method.domain for method in methods.values() if isinstance(method, InDomain)})


def needs_fastica(methods: Mapping[str, Method]) -> bool:
    """Whether a summary must hold a FastICA fit."""
    return _fastica in methods.values()
