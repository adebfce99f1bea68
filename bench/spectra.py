"""MASTER against NaMaster at equal settings, and against the floor that ducc0 sets.

    python bench/spectra.py --nside 512 --maps 100

Both get the same mask (|b| > 20°), beam, bins and band limit, and remove no dipole. NaMaster runs
at its fastest: `lite` fields, ducc0's transforms, and one workspace for the batch. The floor is
ducc0's adjoint synthesis alone, into buffers that are reused, on the rings that the mask leaves.
"""

import argparse
import time

import ducc0
import numpy as np
import pymaster as nmt

from jaxsep.sky.fields import cmb_spectrum, gaussian_alm
from jaxsep.spectra.master import Master
from jaxsep.sphere.beams import gaussian_beam
from jaxsep.sphere.harmonics import synthesis
from jaxsep.sphere.masks import latitude_mask
from jaxsep.sphere.rings import Rings

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--nside", type=int, default=512)
parser.add_argument("--maps", type=int, default=100)
parser.add_argument("--iterations", type=int, default=0)
args = parser.parse_args()

lmax, mask = 3 * args.nside - 1, latitude_mask(args.nside, 20).astype(float)
beam = gaussian_beam(7000 / args.nside, lmax)
alm = gaussian_alm(cmb_spectrum()[: lmax + 1] * beam**2, np.random.default_rng(0))
# One map stands for all, to spare memory. It is far larger than any cache.
maps = np.broadcast_to(synthesis(alm, args.nside), (args.maps, mask.size))
edges = np.append(np.arange(2, lmax - 20, 20), lmax + 1)


def ours():
    options = {"pixel_window": False, "remove_dipole": False, "iterations": args.iterations}
    return Master(mask, bins=edges, fwhm=beam, **options).bandpowers


def namaster():
    options = {"n_iter": args.iterations, "n_iter_mask": args.iterations, "lite": True}
    bins = nmt.NmtBin.from_edges(edges[:-1], edges[1:], is_Dell=True)
    empty = nmt.NmtField(mask, None, spin=0, beam=beam, **options)
    workspace = nmt.NmtWorkspace.from_fields(empty, empty, bins)

    def bandpowers(skies):
        fields = (nmt.NmtField(mask, [sky], **options) for sky in skies)
        return np.array(
            [workspace.decouple_cell(nmt.compute_coupled_cell(f, f))[0] for f in fields]
        )

    return bandpowers


def timed(job, *arguments):
    start = time.perf_counter()
    result = job(*arguments)
    return time.perf_counter() - start, result


def floor():
    rings = Rings.covering(mask > 0)
    sky, pixels = rings.take(maps[:1]), dict(rings.geometry)
    theta = pixels.pop("theta")
    leg, out = np.ones((1, theta.size, lmax + 1), complex), alm[None].copy()

    def fourier():
        ducc0.sht.map2leg(map=sky, leg=leg, mmax=lmax, nthreads=0, **pixels)

    def legendre():
        ducc0.sht.leg2alm(leg=leg, alm=out, lmax=lmax, theta=theta, nthreads=0)

    return [np.median([timed(stage)[0] for _ in range(5)]) for stage in (fourier, legendre)]


seconds, results = {}, {}
for name, prepare in ("jaxsep", ours), ("NaMaster", namaster):
    setup, bandpowers = timed(prepare)
    one, _ = timed(bandpowers, maps[:1])
    batch, results[name] = timed(bandpowers, maps)
    seconds[name] = np.array([setup + one, setup + batch, batch / args.maps])
print(f"nside {args.nside}, ℓmax {lmax}, {args.iterations} iterations; seconds")
print(f"{'':10}{'one map':>12}{f'{args.maps} maps':>12}{'each more':>12}")
for name, row in (seconds | {"ratio": seconds["NaMaster"] / seconds["jaxsep"]}).items():
    print(f"{name:10}" + "".join(f"{value:12.3f}" for value in row))
print("floor of one transform: {:.3f} s of FFTs + {:.3f} s of Legendre sums".format(*floor()))
difference = np.abs(results["jaxsep"] / results["NaMaster"] - 1).max()
print(f"largest relative difference of a bandpower: {difference:.1e}")
