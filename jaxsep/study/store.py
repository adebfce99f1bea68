"""A study's folder: one writer at a time, and no finished sky lost.

study.nc is at every moment a whole study. Writing it takes longer the more skies it has, so between
two writes each batch of finished skies goes into a small hidden file, which the next write removes.
"""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from time import monotonic
from zipfile import BadZipFile

from filelock import FileLock, Timeout

from jaxsep.errors import InputError
from jaxsep.io.atomic import Pathlike, creating, replacing
from jaxsep.study import dataset
from jaxsep.study.arrays import Finished, pack, to_finished, unpack
from jaxsep.study.results import Study
from jaxsep.trees import join

NAME = "study.nc"
_WORK_PER_SAVE = 50
"""Writing study.nc waits until this many times its own cost has gone on work."""


class Store:
    """The study of one configuration, in a folder that `hold` has locked."""

    def __init__(self, folder: Path, configuration: dict, version: str) -> None:
        self.path, self._wanted = folder / NAME, configuration | {"jaxsep version": version}
        digest = hashlib.sha256(json.dumps(self._wanted, sort_keys=True).encode()).hexdigest()
        self._batches, self._saves, self._next_save = f".skies-{digest[:12]}-{{}}.npz", 0, 0.0

    def resume(self, skies: int) -> Finished | None:
        """The skies that are stored, if any. A study that was set up otherwise is refused."""
        if not self.path.exists():
            return None
        study = dataset.read(self.path)
        stored = dataset.configuration(study.setup, study.methods, study.sigma, study.draws)
        stored["jaxsep version"] = study.versions["jaxsep"]
        if changed := [key for key, value in self._wanted.items() if stored.get(key) != value]:
            rescorable = set(changed) <= {"sigma", "draws", "methods"}
            raise InputError(
                f"{self.path} holds a study with another choice of {', '.join(changed)}; "
                "choose another --out"
                + ", or score its skies again with `jaxsep rescore`"
                * rescorable
            )
        done = join([Finished(study.tally, study.summaries), *self._since(study.skies)])
        if done.skies > study.skies:
            self._save(replace(study, **done._asdict()))
        if done.skies > skies:
            raise InputError(f"{self.path} already holds {done.skies} skies, more than {skies}")
        return done

    def add(self, first: int, batch: Finished, so_far: Callable[[], Study], last: bool) -> None:
        """Keep the skies from number `first` on, which `so_far` already includes."""
        if last or monotonic() >= self._next_save:
            self._save(so_far())
        else:
            try:
                self._batch(first).write_bytes(pack(batch.arrays()))
            except OSError as error:
                raise InputError(f"cannot write in {self.path.parent}: {error.strerror}") from error

    def _batch(self, first: int) -> Path:
        return self.path.with_name(self._batches.format(first))

    def _since(self, first: int) -> Iterator[Finished]:
        while True:
            try:
                batch = to_finished(unpack(self._batch(first).read_bytes()))
            except (FileNotFoundError, BadZipFile):  # The latter if its writing was cut short.
                return
            yield batch
            first += batch.skies

    def _save(self, study: Study) -> None:
        start = monotonic()
        with replacing(self.path) as temporary:
            temporary.write_bytes(dataset.to_bytes(study))
        for batch in self.path.parent.glob(self._batches.format("*")):
            batch.unlink()
        if self._saves:  # The first one's time goes on importing xarray.
            self._next_save = monotonic() + _WORK_PER_SAVE * (monotonic() - start)
        self._saves += 1


@contextmanager
def hold(out: Pathlike) -> Iterator[Path]:
    """Make and lock the folder `out`. The lock is the system's, so it ends with a killed writer."""
    folder = Path(out).expanduser()
    with ExitStack() as held:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(folder / f".{NAME}.lock", timeout=0))
        except Timeout:
            raise InputError(f"another process is writing the study in {folder}") from None
        except OSError as error:
            raise InputError(
                f"cannot keep a study in the folder {folder}: {error.strerror}"
            ) from error
        for leftover in folder.glob(f".partial-*-{NAME}"):
            leftover.unlink()
        yield folder


def save_study(path: Pathlike, study: Study) -> None:
    """Write study.nc, which must not exist yet, in the folder `path`."""
    with hold(path) as folder, creating(folder / NAME) as temporary:
        temporary.write_bytes(dataset.to_bytes(study))


def load_study(path: Pathlike) -> Study:
    """The study in a folder that `monte_carlo` wrote, or in its study.nc."""
    path = Path(path).expanduser()
    return dataset.read(path / NAME if path.is_dir() else path)
