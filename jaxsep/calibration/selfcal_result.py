"""What self-calibration found, and how it prints."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from jaxsep.table import Table, Tabular, percent


@dataclass(frozen=True, repr=False, eq=False)
class Calibration(Tabular):
    """Gains relative to one channel: `maps / gains[:, None]` is calibrated."""

    gains: Float[np.ndarray, "channel"]
    """1 + δ, and exactly 1 for the reference."""
    errors: Float[np.ndarray, "channel"]
    """Their standard deviations."""
    cov: Float[np.ndarray, "channel channel"]
    constrained: Bool[np.ndarray, "channel"]
    """False where a gain and its error owe much to the prior."""
    reference: int
    chi2: float
    dof: int
    """0 if no model with fewer parameters than data fits. The errors then rest on priors."""
    rank: int
    """The number of foreground dimensions that the data prefer."""
    drift: float
    """The rms by which the channels' responses seem to drift apart over `ell`; near 0 if not."""
    widened: float
    """The factor by which `sigma` was widened because the data contradict it; normally 1."""
    ell: tuple[int, int]
    """The first and the last multipole used."""
    labels: tuple[str, ...]
    """The channels' names."""

    def tables(self) -> list[Table]:
        """The gains, then the goodness of fit and any reason for doubt."""
        notes = ["" if measured else "not constrained" for measured in self.constrained]
        notes[self.reference] = "reference"
        rows = [
            [label, f"{gain:.5f}", f"{100 * (gain - 1):+.3f}%", f"{100 * error:.3f}%", note]
            for label, gain, error, note in zip(
                self.labels, self.gains, self.errors, notes, strict=True
            )
        ]
        caption = f"Gains relative to {self.labels[self.reference]}"
        gains = Table(caption, ["channel", "gain", "δ", "±", ""], rows)
        fit = [f"{self.ell[0]} to {self.ell[1]}", str(self.rank), f"{self.chi2:.0f}", str(self.dof)]
        header = ["ℓ", "foreground dimensions", "χ²", "degrees of freedom"]
        return [gains, Table("\n".join(self.remarks) or "The model fits.", header, [fit])]

    @property
    def remarks(self) -> list[str]:
        """The reasons for doubt, in words."""
        remarks = []
        if not self.constrained.any():
            remarks.append(
                "The maps add little to the prior. Check that they share one unit and one beam, "
                "and that the reference holds a clear CMB."
            )
        elif not self.constrained.all():
            remarks.append("A gain that is not constrained owes much to the prior.")
        if self.dof == 0:
            remarks.append(
                "No model fits, so the errors are wide: the beams differ, "
                "or the foregrounds are too complex for so few channels."
            )
        elif self.chi2 > self.dof + 3 * np.sqrt(2 * self.dof):
            remarks.append("The fit is poor, and the errors are widened for it.")
        if self.drift > 0.01:
            remarks.append(
                f"The channels' responses drift apart by about {percent(self.drift, 1)} with ℓ: "
                "check their beams. The gains are those at low ℓ."
            )
        if self.widened > 1:
            remarks.append(f"The data contradict sigma: it was widened {self.widened:.1f} times.")
        return remarks
