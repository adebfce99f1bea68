"""The `jaxsep` command, which `python -m jaxsep` runs too."""

import gc

from jaxsep.cli.main import main


def run() -> int:
    """Run one command, in a process that does nothing else."""
    gc.freeze()  # Searching what was imported for garbage is a tenth of a small job's time.
    return main()


if __name__ == "__main__":
    raise SystemExit(run())
