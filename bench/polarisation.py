"""What a mask leaks from E into B, and what cleaning Q and U costs, for LiteBIRD.

python bench/polarisation.py --nside 64 --fwhm 150
"""

import argparse
import time

import numpy as np

import jaxsep as js

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--nside", type=int, default=64)
parser.add_argument("--fwhm", type=float, default=150.0)
args = parser.parse_args()

simulator = js.Simulator("litebird", nside=args.nside, fwhm=args.fwhm, sky=js.Sky(field="QU"))
(maps, cmb), mask = simulator.observe(0), simulator.mask
alm = js.sphere.analysis(cmb, simulator.lmax, spin=2, iterations=8)
only_e, only_b = (
    js.sphere.synthesis(alm * np.eye(2)[:, [i]], args.nside, spin=2) for i in range(2)
)
b, inside = js.sphere.synthesis(alm[1], args.nside), js.sphere.apodise(mask, 5) == 1

print(f"{mask.mean():.0%} of the sky; rms over the lensing B's, in the mask and 5° inside it")
for name, error in {
    "E in B, masked maps": js.sphere.eb_maps(only_e * mask)[1],
    "E in B, eb_maps": js.sphere.eb_maps(only_e, mask=mask)[1],
    "B missing, masked maps": js.sphere.eb_maps(only_b * mask)[1] - b,
    "B missing, eb_maps": js.sphere.eb_maps(only_b, mask=mask)[1] - b,
}.items():
    print(f"{name:24}{error[mask].std() / b.std():8.3f}{error[inside].std() / b.std():8.3f}")

print("BB of a sky of E alone over the lensing BB, in bins of 20 from ℓ = 2, with an 8° C1 taper")
theory = [js.sky.cmb_spectrum("EE"), js.sky.cmb_spectrum("BB")]
for purify in (False, True):
    master = js.spectra.PolarisedMaster(
        js.sphere.apodise(mask, 8, taper="C1"), fwhm=args.fwhm, purify=purify
    )
    ratio = master.bandpowers(only_e)[1] / master.predict(theory)[1]
    print(f"purify={purify!s:17}" + "".join(f"{value:10.1e}" for value in ratio[:5]))

print("seconds after compilation, and the error of Q and U in µK")
for method in ("ilc", "harmonic-ilc", "needlet-ilc"):
    for _ in range(2):
        start = time.perf_counter()
        fit = js.polarised_ilc(maps, method=method, mask=mask, fwhm=args.fwhm)
    print(f"{method:24}{time.perf_counter() - start:8.2f}{(fit.map - cmb)[:, mask].std():8.3f}")
