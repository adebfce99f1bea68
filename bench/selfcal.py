"""Self-calibration: accuracy and coverage on simulated skies, the real WMAP maps, and speed."""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from rich.progress import track
from threadpoolctl import threadpool_limits

import jaxsep as js
from jaxsep.calibration.selfcal import calibrate, fit_gains
from jaxsep.calibration.selfcal_cells import measure_cells
from jaxsep.io.maps import read_maps
from jaxsep.sphere.masks import latitude_mask
from jaxsep.table import Table

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from reference.selfcal import em_gains

REFERENCE = 3
"""100 GHz for Planck, and V for WMAP."""


def row(name: str, values: np.ndarray, digits: int = 3) -> list[str]:
    return [name, *(f"{100 * value:.{digits}f}" for value in values)]


def trials(args: argparse.Namespace, indices: range) -> Iterator[list]:
    """Each sky's misses, errors and flags: with default settings, then with exact beams."""
    simulator = js.Simulator(args.instrument, nside=args.nside, seed=args.seed)
    shape = args.skies, len(simulator.instrument.freqs)
    every = 1 + 0.01 * np.random.default_rng(args.seed).standard_normal(shape)
    for index, gains in zip(indices, every[indices], strict=True):
        maps = simulator.observe(index).maps * gains[:, None]
        cells = measure_cells(maps, np.ones(maps.shape[1], bool))
        fits = (fit_gains(cells, reference=REFERENCE, exact_beams=x) for x in (False, True))
        yield [[fit.gains - gains / gains[REFERENCE], fit.errors, fit.constrained] for fit in fits]


def print_coverage(found: list, labels: tuple[str, ...]) -> None:
    settings = np.delete(found, REFERENCE, -1).transpose(1, 2, 0, 3)
    for name, (miss, error, measured) in zip(("default", "exact beams"), settings, strict=True):
        rows = [
            row("rms miss", np.sqrt(np.mean(miss**2, axis=0))),
            row("mean miss", miss.mean(axis=0)),
            row("median error bar", np.median(error, axis=0)),
            *(row(f"within {k}σ", np.mean(abs(miss) < k * error, axis=0), 0) for k in (1, 2, 3)),
            row("constrained", measured.mean(axis=0), 0),
        ]
        print(Table(f"{len(found)} skies, {name}, in %", ["", *np.delete(labels, REFERENCE)], rows))


def coverage(args: argparse.Namespace) -> None:
    """Skies with 1% gain errors and no mask."""
    found = list(track(trials(args, range(args.skies)), "skies", args.skies))
    print_coverage(found, js.instrument(args.instrument).labels)


def wmap(args: argparse.Namespace) -> None:
    """The 9-year maps at 1°, as they are and with gains injected."""
    bands = "K", "Ka", "Q", "V", "W"
    name = "wmap_band_smth_imap_r7_9yr_{}_v5.fits"
    maps = read_maps([args.folder / name.format(band) for band in bands]).maps
    injected = np.array([1.01, 0.99, 1.01, 1, 0.99])
    rows = [row("injected", injected - 1, 2)]
    for cut in (0, 10, 20, 30):
        mask = latitude_mask(128, cut) if cut else None
        before, after = (
            calibrate(x, mask=mask, reference=REFERENCE) for x in (maps, maps * injected[:, None])
        )
        fit = f"rank {before.rank}, χ² {before.chi2:.0f}/{before.dof}"
        rows.append(row(f"δ, cut at {cut}° ({fit})", before.gains - 1, 2))
        rows.append(row("  error", before.errors, 2))
        rows.append(row("  moved by", after.gains / before.gains - 1, 2))
    print(Table("WMAP, in %", ["", *bands], rows))


def speed(args: argparse.Namespace) -> None:
    """Beside EM on the same cross-spectra, which is told the rank and gives no errors."""

    def timed(name: str, task: Callable):
        start = time.perf_counter()
        result = task()
        print(f"{name}: {time.perf_counter() - start:.2f} s")
        return result

    maps = js.simulate(args.instrument, nside=args.nside, seed=args.seed).maps
    gains = 1 + 0.01 * np.random.default_rng(args.seed).standard_normal(len(maps))
    maps *= gains[:, None]
    timed("calibrate, the first call", lambda: calibrate(maps))
    cells = timed("cross-spectra", lambda: measure_cells(maps, np.ones(maps.shape[1], bool)))
    result = timed("all the fits", lambda: fit_gains(cells, reference=REFERENCE))
    truth = gains / gains[REFERENCE]
    rows = [row("jaxsep", result.gains - truth)]
    cov, modes = cells.cov.reshape(-1, len(maps), len(maps)), cells.modes.ravel()
    for steps in (1000, 10_000):
        found = timed(
            f"one EM fit of {steps} steps",
            lambda n=steps: em_gains(cov, modes, result.rank, steps=n, reference=REFERENCE),
        )
        rows.append(row(f"EM, {steps} steps", found - truth))
    print(Table("Misses in %", ["", *js.instrument(args.instrument).labels], rows))


def main() -> None:
    tasks = {task.__name__: task for task in (coverage, wmap, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("folder", nargs="?", type=Path, default=".", help="of the WMAP maps")
    parser.add_argument("--instrument", default="planck")
    for name, default in ("nside", 256), ("skies", 100), ("seed", 1):
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    with threadpool_limits(1, "blas"):  # As in `calibrate`, and best for EM too.
        tasks[args.task](args)


if __name__ == "__main__":
    main()
