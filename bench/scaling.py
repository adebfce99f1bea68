"""How a study scales on CPUs.

python bench/scaling.py processes    two processes pinned to a core each, beside one (Linux)
python bench/scaling.py flat         time per sky and memory over 2,000 skies
python bench/scaling.py no-maps      skies without maps, beside skies with them
"""

import argparse
import socket
import subprocess
import sys
import tempfile
import time

import numpy as np
import psutil
from studies import sky_rate, steady_sky
from timing import with_the_best_blas

import jaxsep as js


def pinned(processes, skies, nside):
    """The seconds that `jaxsep study` takes from start to end, with one core for each process."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    with tempfile.TemporaryDirectory() as out:
        study = [sys.executable, "-m", "jaxsep", "study", "planck", "--device=cpu", "--out", out]
        study += [f"--nside={nside}", f"--skies={skies}", f"--processes={processes}"]
        start, cores = time.perf_counter(), psutil.Process().cpu_affinity()
        running = [
            subprocess.Popen(
                [
                    "taskset",
                    "-c",
                    str(cores[i]),
                    *study,
                    f"--coordinator={address}",
                    f"--process-id={i}",
                ],
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            for i in range(processes)
        ]
        if any(process.wait() for process in running):
            sys.exit(f"this failed: {' '.join(study)}")
        return time.perf_counter() - start


def processes(args):
    nside, skies, few = args.nside or 256, args.skies or 400, 4
    rates, totals = [], []
    for count in 1, 2:
        pinned(count, few, nside)  # Fills the compilation cache.
        short, long = pinned(count, few, nside), pinned(count, skies, nside)
        rates.append((skies - few) / (long - short))
        totals.append(long)
        print(f"{count}: {rates[-1]:.2f} skies/s; {few} skies {short:.1f} s, {skies} {long:.1f} s")
    print(f"{rates[1] / rates[0]:.2f}× per sky, {totals[0] / totals[1]:.2f}× with start and end")


def flat(args):
    skies, clock, memory = args.skies or 2000, [], []

    def note(done, total):
        clock.append(time.perf_counter())
        memory.append(psutil.Process().memory_info().rss)

    with tempfile.TemporaryDirectory() as out:
        options = {"nside": args.nside or 256, "draws": args.draws or 10**4}
        js.monte_carlo("planck", skies=skies, out=out, progress=note, **options)
    for part in np.array_split(np.arange(2, len(clock)), 5):
        each, most = np.diff(clock)[part - 1].mean(), np.array(memory)[part].max()
        print(f"skies {part[0]:5} to {part[-1]:5}: {each:.3f} s each, at most {most / 1e9:.2f} GB")


def no_maps(args):
    options = steady_sky(args.nside or 512) | {"draws": args.draws or 1000}
    without = sky_rate(args.skies or 640, with_maps=False, **options)
    with_maps = sky_rate(8, with_maps=True, **options)
    print(f"{without:.0f} skies/s without maps, {with_maps:.2f} with: {without / with_maps:.0f}×")


if __name__ == "__main__":
    with_the_best_blas()
    jobs = {"processes": processes, "flat": flat, "no-maps": no_maps}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("job", choices=jobs)
    for name in "--nside", "--skies", "--draws":
        parser.add_argument(name, type=int)
    arguments = parser.parse_args()
    jobs[arguments.job](arguments)
