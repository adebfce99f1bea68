"""The Monte Carlo over skies, gain draws, σ levels and methods (§3.3)."""

from __future__ import annotations

import json
from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack, closing

import jax
import numpy as np
from jaxtyping import ArrayLike

from jaxsep.calibration.draws import as_levels
from jaxsep.calibration.methods import BUILT_IN, Method, Methods, as_methods, as_they_are
from jaxsep.calibration.scale_cells import Scales
from jaxsep.calibration.scores import all_scores
from jaxsep.calibration.tallies import Roots, tally
from jaxsep.devices import cheap_skies_each, fetch, share_out
from jaxsep.errors import InputError, require_count
from jaxsep.io.atomic import Pathlike
from jaxsep.separation.prior import Sigma, prior_roots
from jaxsep.separation.regions import Regions
from jaxsep.sky.instruments import Instrument
from jaxsep.sky.instruments import instrument as preset
from jaxsep.sky.model import Sky
from jaxsep.sky.simulator import FULL_SKY
from jaxsep.study.arrays import Finished, pack, to_finished, unpack
from jaxsep.study.dataset import configuration
from jaxsep.study.describe import versions
from jaxsep.study.plan import Plan, make_plan
from jaxsep.study.processes import from_the_first, require_agreement
from jaxsep.study.results import Study
from jaxsep.study.skies import require_study_memory, summaries
from jaxsep.study.store import Store, hold
from jaxsep.study.wishart import drawn_summaries
from jaxsep.trees import join, pick

PAPER_LEVELS = (0.0, 0.001, 0.002, 0.005, 0.01)


def monte_carlo(
    instrument: str | Instrument = "planck",
    *,
    nside: int | None = None,
    skies: int = 16,
    draws: int = 1000,
    sigma: Sigma = PAPER_LEVELS,
    methods: Methods = ("ilc", "fastica"),
    seed: int = 0,
    fwhm: float | None = None,
    sky: Sky = FULL_SKY,
    mask: ArrayLike | None = None,
    regions: Regions | None = None,
    contrast: str = "cube",
    bin_width: int | None = None,
    null: ArrayLike | None = None,
    scales: Scales | None = None,
    with_maps: bool | None = None,
    out: Pathlike | None = None,
    progress: Callable[[int, int], object] = lambda done, total: None,
) -> Study:
    """Simulate skies, miscalibrate each many times, and score the methods against the true CMB.

    Every method and level sees the same skies and the same unit normals. A sky and its draws
    depend only on `seed` and the sky's index.

    The work is shared among all of JAX's devices. After `jax.distributed.initialize`, every process
    makes the same call and gets the whole study, and process 0 saves it.

    Args:
        instrument: A preset's name or an `Instrument`.
        nside: By default the coarsest that resolves the beam, up to 512.
        skies: How many to simulate.
        draws: Gain draws per sky.
        sigma: The levels. Each is an rms gain error as a fraction, one such per channel, or their
            covariance: `[0.01, per_channel, matrix]` is three levels.
        methods: Any of "fastica", "ilc", "harmonic-ilc", "needlet-ilc", those ILCs after
            "robust-", and functions from the miscalibrated maps' covariance to weights.
        seed: Of the skies and the draws.
        fwhm: The common beam in arcmin; the instrument's by default.
        sky: What is on the sky.
        mask: Replaces the paper's mask, which cuts at four times the CMB's rms.
        regions: Fit the pixel ILCs and your own functions in each of these.
        contrast: FastICA's.
        bin_width: Also score each MASTER bandpower, in bins of ℓ this wide. It takes one more
            transform per channel and sky, and none per draw. It is the harmonic ILC's default too.
        null: Emission laws that the built-in ILCs null.
        scales: The bins and bands of the harmonic and needlet ILCs.
        with_maps: False draws each sky's spectra from their exact law. That takes the full sky,
            uniform noise and `Sky.without_changing_sources`, and is then the default if every
            method is harmonic. The skies are not those that maps would have given.
        out: A folder to save the study in as it grows. A study that is there already is continued
            if it was set up the same way, and refused if not.
        progress: Called with the skies done and their total.
    """
    chosen = as_methods(methods)
    plan = make_plan(
        preset(instrument),
        chosen,
        nside=nside,
        fwhm=fwhm,
        seed=seed,
        sky=sky,
        mask=mask,
        regions=regions,
        contrast=contrast,
        bin_width=bin_width,
        null=null,
        scales=scales,
        maps=with_maps,
    )
    skies, draws = require_count("skies", skies), require_count("draws", draws)
    channels = len(plan.instrument.freqs)
    levels, chosen = tuple(as_levels(sigma, channels)), as_they_are(chosen, channels)
    roots = prior_roots(levels, channels)
    require_study_memory(channels, plan.nside)
    setup, packages, done = plan.description(), versions(), list[Finished]()
    settings = configuration(setup, tuple(chosen), levels, draws)
    require_agreement(json.dumps([settings, packages, skies, out is None]))

    def so_far() -> Study:
        done[:] = [join(done)]
        return Study(tuple(chosen), levels, draws, *done[0], setup, packages)

    with ExitStack() as held:
        store = None

        def resume() -> bytes:
            nonlocal store
            assert out is not None
            store = Store(held.enter_context(hold(out)), settings, packages["jaxsep"])
            if (old := store.resume(skies)) is None:
                return b""
            _require_the_same_functions(old, chosen, roots, draws, plan.seed)
            return pack(old.arrays())

        if out is not None and (stored := from_the_first(resume)):
            done.append(to_finished(unpack(stored)))
        count = sum(batch.skies for batch in done)
        progress(count, skies)
        stream = _finish(plan, range(count, skies), chosen, roots, draws)
        for batch in held.enter_context(closing(stream)):
            done.append(batch)
            if store is not None:
                store.add(count, batch, so_far, last=count + batch.skies == skies)
            count += batch.skies
            progress(count, skies)
    return so_far()


def _require_the_same_functions(
    old: Finished, methods: Mapping[str, Method], roots: Roots, draws: int, seed: int
) -> None:
    """Refuse to resume with a user's function that does not give the first sky's stored scores."""
    for place, (name, method) in enumerate(methods.items()):
        if name in BUILT_IN:
            continue
        new = tally(
            (method,), all_scores, pick(old.summaries, slice(1)), roots, draws, seed, range(1)
        )
        for score in "alpha", "rms_error":
            stored = old.tally.mean[score][0, place]
            if not np.allclose(new.mean[score][0, 0], stored, equal_nan=True):
                raise InputError(
                    f"the stored study's method {name!r} gave other scores than this one; choose "
                    "another folder, or score its skies again with `Study.rescore`"
                )


def _finish(
    plan: Plan, indices: range, methods: Mapping[str, Method], roots: Roots, draws: int
) -> Generator[Finished]:
    """Make and score these skies, as many at a time as the devices take."""
    if not indices:
        return
    share = share_out(jax.devices(), len(indices), 1 if plan.maps else cheap_skies_each())
    rounds, chosen = share.rounds(indices), tuple(methods.values())
    stream = summaries(plan, rounds) if plan.maps else drawn_summaries(plan, share, rounds)
    with closing(stream):
        for batch, made in zip(rounds, stream, strict=True):
            scores = tally(chosen, all_scores, made, roots, draws, plan.seed, batch, share)
            yield Finished(scores, pick(fetch(made, share.mesh), slice(len(batch))))
