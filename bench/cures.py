"""α on the built-in sky and on the PySM 2 templates, with and without the robust ILC."""

import argparse
from pathlib import Path

import numpy as np
from timing import seconds

import jaxsep as js
from jaxsep.papers.calibration_cures import robust_table
from jaxsep.sky import emission
from jaxsep.sky.model import BACKGROUNDS, COMPACT


def pysm_sky(folder):
    """PySM's Galaxy, with spectral indices from pairs of its maps, and the built-in sources."""

    def read(component, freq):
        return js.read_map(folder / f"check{component}_{freq}p0_64.fits", raw=True).astype(float)

    def index(component, low, high, law):
        """The index that takes `law`, which has index 0, through both maps."""
        ratio = read(component, high) / read(component, low) * law(low) / law(high)
        return np.log(ratio) / np.log(high / low)

    dust = index("1therm", 100, 353, lambda freq: emission.modified_blackbody(freq, 0.0))
    synchrotron = index("2synch", 30, 100, lambda freq: 1)
    templates = [
        js.sky.Template(read("1therm", 353), 353, "modified-blackbody", {"index": dust}),
        js.sky.Template(read("2synch", 30), 30, "power-law", {"index": synchrotron}),
        js.sky.Template(read("3spinn", 30), 30, "spinning-dust"),
        js.sky.Template(read("4freef", 30), 30, "free-free"),
    ]
    return js.Sky(COMPACT + BACKGROUNDS, templates=templates)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds pysm2/")
    parser.add_argument("--nside", type=int, default=256)
    parser.add_argument("--skies", type=int, default=16)
    args = parser.parse_args()

    skies = {"built-in": js.Sky(), "PySM": pysm_sky(args.data / "pysm2")}
    studies = {
        f"{name}, {label}": js.monte_carlo(
            name, nside=args.nside, skies=args.skies, sky=sky, methods="ilc"
        )
        for name in ("planck", "wmap", "litebird")
        for label, sky in skies.items()
    }
    print(robust_table(studies))
    planck = studies["planck, built-in"].summaries
    for state in "cold", "warm":
        time, found = seconds(lambda: js.budget(planck, max_loss=1e-3))
        print(f"Planck's budget, {state}: {time:.1f} s")
    print(found)


if __name__ == "__main__":
    main()
