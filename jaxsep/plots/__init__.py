"""Figures. The first use of `jaxsep.plots` imports matplotlib.

Each function returns a matplotlib `Figure`. A notebook shows it, and `savefig` writes it.
"""

from jaxsep.plots.audit import plot_audit
from jaxsep.plots.maps import plot_map
from jaxsep.plots.spectra import plot_spectrum
from jaxsep.plots.study import (
    plot_alpha,
    plot_band_error,
    plot_bandpower_bias,
    plot_scale_alpha,
    plot_study,
    plot_subsets,
)

__all__ = [
    "plot_alpha",
    "plot_audit",
    "plot_band_error",
    "plot_bandpower_bias",
    "plot_map",
    "plot_scale_alpha",
    "plot_spectrum",
    "plot_study",
    "plot_subsets",
]
