"""Check a GPU's results against the CPU's, then time it against its targets. Needs scikit-learn.

The targets are for one H100 with 16 host cores. It exits with 1 if a result differs, and refuses
to run without a GPU, except as a small `--rehearsal` whose rates mean nothing.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import jax
import numpy as np
import peers
from studies import sky_rate, steady_sky
from timing import fastest, seconds, with_the_best_blas

import jaxsep as js
from jaxsep.devices import describe_devices
from jaxsep.table import Table

EXACT, ITERATED, DRAWN = 1e-8, 1e-4, 1e-5
"""Tolerances: of float64 sums, of FastICA's fixed point, and of what float32 normals feed."""


def results():
    """A result of every hot kernel, each with its tolerance."""
    simulator = js.Simulator("planck", nside=64)
    maps, mask = simulator.observe(0).maps, simulator.mask
    fit, delta = js.ilc(maps, mask=mask), np.random.default_rng(0).normal(0, 0.01, (1000, 9))
    found = {
        "ILC map": (fit.map, EXACT),
        "robust ILC map": (js.robust_ilc(maps, mask=mask, sigma=0.01).map, EXACT),
        "α": (js.alpha(delta, fit.cov), EXACT),
        "Hessian of α": (jax.hessian(js.alpha)(delta[0], fit.cov), EXACT),
        "audit": (js.audit(maps, mask=mask, sigma=[0.002, 0.01], draws=10**6).mean(), DRAWN),
    }
    for contrast in "cube", "tanh":
        ica = js.fastica(maps, mask=mask, noise_cov=simulator.noise_cov, contrast=contrast)
        found[f"FastICA map, {contrast}"] = ica.map, ITERATED
    studies = {
        "study": ({"nside": 64, "methods": ["ilc", "fastica", "robust-ilc"]}, ITERATED),
        "needlet study": ({"nside": 64, "methods": "needlet-ilc"}, DRAWN),
        "study without maps": (steady_sky(64), DRAWN),
    }
    for name, (options, tolerance) in studies.items():
        study = js.monte_carlo("planck", skies=3, draws=200, **options)
        found |= {f"{name}: {s}": (study.mean(s), tolerance) for s in ("alpha", "rms_error")}
    return found


def check():
    """Whether every result equals that of a process which has only the CPU."""
    with tempfile.TemporaryDirectory() as folder:
        path, environment = Path(folder, "cpu.npz"), os.environ | {"JAX_PLATFORMS": "cpu"}
        subprocess.run([sys.executable, __file__, "--save", path], env=environment, check=True)
        wanted, rows = dict(np.load(path)), []
    for name, (values, tolerance) in results().items():
        error = np.abs(values - wanted[name]).max() / np.abs(wanted[name]).max()
        rows.append(
            [name, f"{error:.0e}", f"{tolerance:.0e}", "" if error < tolerance else "DIFFERS"]
        )
    print(Table("Against the CPU", ["result", "difference", "tolerance", ""], rows), end="\n\n")
    return not any(row[-1] for row in rows)


def rates(nside, draws, skies, drawn_skies):
    """Each job's rate, its target, and whether that is met."""
    simulator = js.Simulator("planck", nside=nside)
    maps, mask, noise = simulator.observe(0).maps, simulator.mask, simulator.noise_cov

    summary = js.summarise(maps, mask=mask)
    rate = draws / fastest(lambda: js.audit(summary, sigma=0.01, draws=draws), 3)
    yield "ILC gain draws, 9 channels, with their normals", f"{rate:.2g}/s", "10⁹/s", rate >= 1e9

    rate = sky_rate(skies, nside=nside)
    excess = 1 / rate / fastest(peers.transforms(10, nside, 2 * nside), 3)
    found, met = f"{rate:.1f}/s, {excess:.2f}× ducc0's time", rate >= 10 and excess <= 1.5
    yield f"Planck skies at nside {nside}, ILC + FastICA", found, "10/s, 1.5×", met

    rate = sky_rate(drawn_skies, **steady_sky(nside))
    yield "harmonic skies without maps, 1000 draws each", f"{rate:.0f}/s", "10⁴/s", rate >= 1e4

    placed, cut = jax.device_put((maps, mask))
    ours = fastest(lambda: js.fastica(placed, mask=cut, noise_cov=noise, contrast="tanh"), 3)
    ratio = seconds(lambda: peers.fastica(maps, mask, noise, "tanh"))[0] / ours
    yield "FastICA (tanh), maps on the device", f"{ratio:.0f}× scikit-learn", "30×", ratio >= 30


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearsal", action="store_true", help="small, and on any device")
    parser.add_argument("--save", help=argparse.SUPPRESS)
    args = parser.parse_args()
    with_the_best_blas()
    warnings.simplefilter("ignore")
    if args.save:
        return np.savez(args.save, **{name: values for name, (values, _) in results().items()})
    if jax.default_backend() != "gpu" and not args.rehearsal:
        sys.exit("JAX finds no GPU: install jaxsep with its cuda extra")
    agrees = check()
    sizes = (64, 10**6, 12, 64) if args.rehearsal else (512, 2 * 10**9, 120, 32 * 1024)
    rows = [[*cells, "" if met else "MISSED"] for *cells, met in rates(*sizes)]
    caption = f"{'A rehearsal on' if args.rehearsal else 'On'} {describe_devices()}"
    print(
        Table(f"{caption}, with {os.cpu_count()} host cores", ["job", "rate", "target", ""], rows)
    )
    sys.exit(not agrees)


if __name__ == "__main__":
    main()
