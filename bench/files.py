"""`jaxsep separate --method ilc` beside healpy + NumPy, from file to file: time and peak memory.

Nine float32 maps of one beam are made in a temporary folder, in K_CMB, one pixel a row as in the
Planck archive. Each program runs in a fresh process, imports included, with the files in the page
cache. Peak memory is the resident set, which counts file mappings.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

CHANNELS = 9

JAXSEP = "import sys; from jaxsep.__main__ import run; sys.exit(run())"

# The same work, done well: float32 maps, float64 moments in blocks, and one reordering at the end.
HEALPY = """
import sys
import healpy as hp
import numpy as np

*paths, out = sys.argv[1:]
first, header = hp.read_map(paths[0], nest=None, h=True)
maps = np.empty((len(paths), first.size), np.float32)
maps[0] = first
del first
for row, path in zip(maps[1:], paths[1:]):
    row[:] = hp.read_map(path, nest=None)

blocks = [slice(start, start + 2**14) for start in range(0, maps.shape[1], 2**14)]
seen = np.concatenate([(np.abs(maps[:, block]) < 1e20).all(axis=0) for block in blocks])
total, products = 0.0, 0.0
for block in blocks:
    x = maps[:, block].astype(np.float64)
    x = x if seen[block].all() else x[:, seen[block]]
    total, products = total + x.sum(axis=1), products + x @ x.T
mean = total / seen.sum()
weights = np.linalg.solve(products / seen.sum() - np.outer(mean, mean), np.ones(len(maps)))
weights *= 1e6 / weights.sum()

cmb = np.empty(seen.size)
for block in blocks:
    cmb[block] = np.where(seen[block], weights @ maps[:, block], hp.UNSEEN)
del maps
if dict(header)["ORDERING"] == "NESTED":
    cmb = hp.reorder(cmb, n2r=True)
hp.write_map(out, cmb, column_units="uK_CMB", dtype=cmb.dtype)
"""

MAKE = """
import sys
import healpy as hp
import numpy as np

nside, ordering, *paths = sys.argv[1:]
rng = np.random.default_rng(0)
cmb, dust = rng.standard_normal((2, 12 * int(nside) ** 2), np.float32) * np.float32(1e-4)
for i, path in enumerate(paths):
    sky = cmb + 0.02 * 2**i * dust + 1e-5 * rng.standard_normal(cmb.size, np.float32)
    nest = ordering == "nested"
    hp.write_map(path, sky, nest=nest, dtype="f4", column_units="K_CMB", fits_IDL=False)
"""


def run(script: str, *arguments: object) -> tuple[float, int]:
    """The seconds and the peak resident bytes of a Python process."""
    start = time.perf_counter()
    command = [sys.executable, "-c", script, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"a program failed with status {status}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nside", type=int, default=1024)
    parser.add_argument("--ordering", choices=["ring", "nested"], default="nested")
    parser.add_argument("--repeats", type=int, default=2, help="the fastest run is reported")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        paths = [Path(name, f"channel{i}.fits") for i in range(CHANNELS)]
        # Both get compiled bytecode, as after `pip install`, whatever this environment has.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = name
        run("import astropy.io.fits, jaxsep.cli.main")
        run(MAKE, options.nside, options.ordering, *paths)
        os.sync()
        size = sum(path.stat().st_size for path in paths)
        out = Path(name, "cmb.fits")
        programs = {
            "jaxsep separate": (JAXSEP, "separate", *paths, "--method", "ilc", "--out", out),
            "healpy + NumPy": (HEALPY, *paths, out),
        }
        runs = {label: [] for label in programs}
        samples = {}
        for _ in range(options.repeats):
            for label, program in programs.items():
                runs[label].append(run(*program))
                samples[label] = sample(out)
                out.unlink()

    print(f"{CHANNELS} {options.ordering} maps at nside {options.nside}: {size / 1e9:.2f} GB")
    for label, measured in runs.items():
        seconds, peak = min(t for t, _ in measured), max(m for _, m in measured)
        print(f"{label:16} {seconds:6.2f} s {peak / 1e9:6.2f} GB = {peak / size:.2f} × the files")
    ours, theirs = samples.values()
    print(f"the two outputs differ by up to {np.abs(ours - theirs).max():.1g} µK")


def sample(path: Path) -> np.ndarray:
    """The first pixels only: a child process inherits this one's peak memory."""
    from astropy.io import fits

    with fits.open(path) as hdus:
        return np.array(hdus[1].data[:100].field(0)).ravel()


if __name__ == "__main__":
    main()
