"""Bandpowers beside a theoretical spectrum."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxsep.plots.figure import new_figure
from jaxsep.spectra.estimate import Spectrum


def plot_spectrum(
    spectrum: Spectrum | Mapping[str, Spectrum], *, theory: Float[np.ndarray, "ell"] | None = None
) -> Figure:
    """Draw bandpowers of D_ℓ in µK², with their errors.

    Args:
        spectrum: The result of `power_spectrum`, or a dictionary of several by name.
        theory: A C_ℓ in µK² from ℓ = 0 to draw them over, such as `jaxsep.sky.cmb_spectrum()`.
    """
    named = spectrum if isinstance(spectrum, Mapping) else {spectrum.name: spectrum}
    series = {name: np.array([each.ell, each.dl, each.error]) for name, each in named.items()}
    return plot_bandpowers(series, theory=theory)


def plot_bandpowers(
    series: Mapping[str, Float[np.ndarray, "3 bin"]],
    *,
    theory: Float[np.ndarray, "ell"] | None = None,
    binned: Float[np.ndarray, "bin"] | None = None,
) -> Figure:
    """Each named (ℓ, D_ℓ, error) in µK², over the C_ℓ of `theory`.

    `binned` is the theory through the first series' bandpower windows. Later series are shifted a
    little in ℓ, to keep their error bars apart.
    """
    figure = new_figure(7.5, 4.4)
    _draw(figure.subplots(), series, theory, binned)
    return figure


def plot_spectra(
    names: Sequence[str],
    series: Sequence[Float[np.ndarray, "3 bin"]],
    theory: Float[np.ndarray, "spectrum ell"],
    binned: Sequence[Float[np.ndarray, "bin"]],
) -> Figure:
    """A panel like that of `plot_bandpowers` for each spectrum, such as EE and BB."""
    figure = new_figure(7.5, 1.4 + 3 * len(names))
    for i, ax in enumerate(figure.subplots(len(names), squeeze=False)[:, 0]):
        _draw(ax, {names[i]: series[i]}, theory[i], binned[i])
    return figure


def _draw(
    ax: Axes, series: Mapping[str, np.ndarray], theory: np.ndarray | None, binned: np.ndarray | None
) -> None:
    first = next(iter(series.values()))[0]
    step = np.diff(first, prepend=0)[-1]
    end = int(max(values[0][-1] for values in series.values()) + 0.7 * step)
    if theory is not None:
        ell = np.arange(2, min(end + 1, theory.size))
        ax.plot(ell, ell * (ell + 1) * theory[ell] / (2 * np.pi), color="0.4", label="theory")
    if binned is not None:
        ax.plot(first, binned, "_", color="k", markersize=11, label="theory, binned")
    for index, (name, (ell, dl, error)) in enumerate(series.items()):
        style = {"fmt": "osD^v"[index % 5], "markersize": 4, "capsize": 2, "color": f"C{index}"}
        ax.errorbar(ell + 0.09 * step * index, dl, error, label=name, **style)  # type: ignore[arg-type]
    ax.axhline(0, color="0.8", linewidth=0.7, zorder=0)
    ax.set(xlim=(0, end), xlabel=r"$\ell$", ylabel=r"$\ell(\ell + 1)\,C_\ell/2\pi$ (µK²)")
    for text in ax.legend(frameon=False, fontsize="small").get_texts():
        text.set_parse_math(False)
