"""The inputs of `breadth.py`: skies of instruments that no kernel was tuned on."""

import pickle
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

import jaxsep as js

SIZES = {
    "small": (js.instrument("so-sat"), 64, 120.0, 10),
    "wide": (js.instrument("pico"), 256, 40.0, 10**5),
    "large": (js.instrument("so-lat").select([2, 3]), 2048, 15.0, 10**8),
}
"""The instrument, nside, beam and number of draws of each column."""


@dataclass
class Case:
    """One column's inputs. `prepare` writes them in `folder`, and each job reads what it needs."""

    folder: Path
    instrument: js.Instrument
    nside: int
    fwhm: float
    draws: int

    def prepare(self):
        self.folder.mkdir(parents=True)
        simulator = self.simulator()
        maps, cmb = simulator.observe(0)
        np.save(self.folder / "maps.npy", maps)
        np.save(self.folder / "cmb.npy", cmb)
        for path, values in zip(self.paths, maps, strict=True):
            js.write_map(path, values.astype(np.float32), fwhm=self.fwhm, coords="G")
        js.write_map(self.folder / "mask.fits", self.mask.astype(np.float32), unit="")
        summary = js.summarise(maps, mask=self.mask, noise_cov=self.noise_cov)
        (self.folder / "summary.pickle").write_bytes(pickle.dumps(summary))
        channels = {
            name: list(getattr(self.instrument, name)) for name in ("freqs", "fwhm", "depth")
        }
        self.toml.write_text(
            "[instrument]\n" + "".join(f"{k} = {v}\n" for k, v in channels.items())
        )
        js.monte_carlo(self.instrument, nside=32, skies=2, methods="ilc", out=self.study)

    def simulator(self):
        return js.Simulator(self.instrument, nside=self.nside, fwhm=self.fwhm, seed=7)

    def new(self, suffix):
        """A path that does not exist, in place of the last one."""
        (path := self.folder / f"new{suffix}").unlink(missing_ok=True)
        return path

    @property
    def channels(self):
        return len(self.instrument.freqs)

    @property
    def lmax(self):
        return min(2 * self.nside, 2048)

    @property
    def paths(self):
        return [self.folder / f"{freq:g}.fits" for freq in self.instrument.freqs]

    @property
    def toml(self):
        return self.folder / "instrument.toml"

    @property
    def study(self):
        return self.folder / "study"

    @cached_property
    def maps(self):
        return np.load(self.folder / "maps.npy")

    @cached_property
    def cmb(self):
        return np.load(self.folder / "cmb.npy")

    @cached_property
    def stokes(self):
        """Any maps cost the same, so Q and U are two turns of the temperature."""
        return np.stack([self.maps, np.roll(self.maps, 1000, axis=1)], axis=1)

    @cached_property
    def mask(self):
        return js.latitude_mask(self.nside, 20)

    @cached_property
    def noise_cov(self):
        return self.instrument.noise_cov(self.nside, self.fwhm)

    @cached_property
    def summary(self):
        return pickle.loads((self.folder / "summary.pickle").read_bytes())

    @cached_property
    def cov(self):
        return np.asarray(self.summary.cov)[0]
