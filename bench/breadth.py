"""Every public function and command, cold and warm, beside its best peer or its floor.

It prints the table of docs/benchmarks.md. Each cell runs in a new process with no compilation
cache: cold is the first call there, and warm the best of the next. A command's times include
starting Python, and its warm run finds its compiled code cached. A ratio is the other's time over
jaxsep's warm one. Needs the `bench` extra.
"""

import argparse
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import peers
from breadth_cases import SIZES, Case
from breadth_jobs import JOBS, commands
from timing import seconds, with_the_best_blas

FLOOR = "import jax.numpy, astropy.io.fits; jax.numpy.ones(1)"


def best(program, patience=0.5):
    """The least time of as many calls as fit in `patience` seconds."""
    times = [seconds(program)[0]]
    while sum(times) < patience and len(times) < 50:
        times.append(seconds(program)[0])
    return min(times)


def time_function(name, case):
    warnings.simplefilter("ignore")
    ours, theirs = JOBS[name][0](case)
    cold, warm = seconds(ours)[0], best(ours)
    if theirs is None:
        return cold, warm, None
    first = seconds(theirs)[0]  # With its imports, which a long run can afford.
    return cold, warm, first if first > 20 else min(first, best(theirs))


def in_a_new_process(task, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(task, *arguments).result()


def time_python(cache, *words):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *map(str, words)]
        options = {"cwd": folder, "env": os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}}
        time, done = seconds(lambda: subprocess.run(command, capture_output=True, **options))
    if done.returncode:
        raise RuntimeError(done.stderr.decode())
    return time


def time_command(words, script):
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (time_python(cache, "-m", "jaxsep", *words) for _ in range(2))
        return cold, warm, min(time_python(cache, "-c", *script) for _ in range(2))


def cell(task, *arguments):
    try:
        cold, warm, theirs = task(*arguments)
    except Exception as error:  # One row must not cost the rest of a long run.
        print(error, file=sys.stderr)
        return "failed"
    ratio = "" if theirs is None else f", **{float(f'{theirs / warm:.2g}'):g}×**"
    return f"{duration(cold)}, {duration(warm)}{ratio}"


def duration(time):
    return f"{time:.1f} s" if time > 0.95 else f"{float(f'{1e3 * time:.2g}'):g} ms"


def rows(cases, data):
    """Each row's name, what stands beside it, and its task for each case."""
    for name, (_, beside, sizes) in JOBS.items():
        tasks = {size: (in_a_new_process, time_function, name, cases[size]) for size in sizes}
        yield name, beside, tasks
    for name in commands(cases["small"]):
        tasks = {}
        for size, case in cases.items():
            script = [peers.SEPARATE, *case.paths, "OUT.fits"] if name == "separate" else [FLOOR]
            if name in commands(case):
                tasks[size] = time_command, commands(case)[name], script
        beside = "a healpy script" if name == "separate" else "floor: starting JAX"
        yield f"jaxsep {name}", beside, tasks
    if data is not None:
        paths = [
            data / f"wmap_band_smth_imap_r7_9yr_{b}_v5.fits" for b in ("K", "Ka", "Q", "V", "W")
        ]
        words = ["separate", *paths, "--instrument=wmap", "--fwhm=60", "--cut=20", "--out=OUT.fits"]
        task = time_command, words, [peers.SEPARATE, *paths, "OUT.fits"]
        yield "jaxsep separate, on WMAP", "a healpy script", {"small": task}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the rows")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--inputs", type=Path, help="a folder that keeps the inputs between runs")
    parser.add_argument("--wmap", type=lambda text: Path(text).resolve(), help="the maps' folder")
    args = parser.parse_args()
    with_the_best_blas()
    with tempfile.TemporaryDirectory() as scratch:
        # Everything gets compiled bytecode, as after `pip install`.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
        folder = (args.inputs or Path(scratch)).resolve()
        cases = {size: Case(folder / size, *settings) for size, settings in SIZES.items()}
        for size in args.sizes:
            if not cases[size].folder.exists():
                in_a_new_process(cases[size].prepare)
        print(
            "| job | beside |", " | ".join(args.sizes), "|\n" + "|---" * (2 + len(args.sizes)) + "|"
        )
        for name, beside, tasks in rows(cases, args.wmap):
            if re.search(args.only, name) and tasks.keys() & set(args.sizes):
                cells = [cell(*tasks[size]) if size in tasks else "" for size in args.sizes]
                print(f"| `{name}` | {beside} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
