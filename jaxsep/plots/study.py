"""A study's results: α against σ, and the error against latitude and multipole."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import Formatter

from jaxsep.calibration.results import Results
from jaxsep.calibration.subsets import Subsets
from jaxsep.errors import InputError
from jaxsep.plots.figure import decimal_ticks, new_figure, plain
from jaxsep.study.results import Study


def plot_study(study: Study) -> Figure:
    """Draw α and the rms error against the gain error σ, for each method.

    Failed fits are left out, and counted in the legend.
    """
    figure = new_figure(10, 4.2)
    left, right = figure.subplots(1, 2)
    draw_alpha(left, study)
    _against_sigma(right, study, "rms_error")
    right.set(ylabel="rms error in µK (mean ± standard deviation)", ylim=(0, None))
    return figure


def draw_alpha(ax: Axes, results: Results) -> None:
    """The mean of α and its standard deviation, for each method."""
    ax.axhline(1, color="0.7", linewidth=0.8)
    _against_sigma(ax, results, "alpha")
    ax.set_ylabel("CMB response α (mean ± standard deviation)")
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.legend(frameon=False)


def _against_sigma(ax: Axes, results: Results, score: str) -> None:
    """One σ for all channels makes a curve. Any other prior is a point apart, at its rms."""
    sigma, mean, std = 100 * results.rms_sigma, results.mean(score), results.std(score)
    order = np.argsort(sigma)
    uneven = np.array([results.sigma[level].ndim > 0 for level in order])
    curve, apart = order[~uneven], order[uneven]
    for m, method in enumerate(results.methods):
        failed, x = results.failed[m].sum(), sigma + 0.006 * sigma.max() * m
        label = plain(method) + f" (failed and left out: {failed:,})" * bool(failed)
        style: dict = {"color": f"C{m}", "capsize": 3}
        ax.errorbar(x[curve], mean[m, curve], std[m, curve], fmt="o-", label=label, **style)
        if apart.size:
            ax.errorbar(x[apart], mean[m, apart], std[m, apart], fmt="D", mfc="none", **style)
    ax.set_xlabel("rms gain error σ (%)" + "; ◇ differs between channels" * bool(apart.size))


def plot_alpha(results: Results) -> Figure:
    """Draw α against σ for a study or an audit, as in the calibration paper's Figure 5."""
    figure = new_figure(6, 4.2)
    draw_alpha(figure.subplots(), results)
    return figure


def plot_band_error(study: Study) -> Figure:
    """Draw the relative error against latitude, as in the calibration paper's Figures 2 and 3."""
    labels = "Galactic latitude (degrees)", "rms of ŝ − s over rms of s"
    figure = _by_level(study, "band_error", study.latitudes, *labels)
    figure.axes[0].set(xlim=(-90, 90), xticks=range(-90, 91, 30))
    if (study.mean("band_error") > 0).any():
        figure.axes[0].set_yscale("log")
        decimal_ticks(figure.axes[0].yaxis)
    return figure


def plot_bandpower_bias(study: Study) -> Figure:
    """Draw each bandpower's fractional bias, for a study that was given a `bin_width`."""
    labels = "multipole ℓ", "bandpower of ŝ over that of s, less one\n(logarithmic beyond ±0.01)"
    figure = _by_level(study, "bandpower_bias", np.asarray(study.ell), *labels)
    figure.axes[0].set_yscale("symlog", linthresh=0.01, subs=range(2, 10))
    figure.axes[0].yaxis.set_major_formatter(lambda y, _: Formatter.fix_minus(f"{y:g}"))
    for ax in figure.axes:
        ax.axhline(0, color="0.7", linewidth=0.8, zorder=0)
    return figure


def plot_scale_alpha(results: Results) -> Figure:
    """Draw α in each bin of ℓ or needlet band, with the baseline bias apart."""
    if not (found := results.by_scale()):
        raise InputError("α by scale needs a harmonic or a needlet method")
    figure = new_figure(1.6 + 4 * len(found), 4.2)
    (axes,) = figure.subplots(1, len(found), sharey=True, squeeze=False)
    colours = colormaps["viridis"](np.linspace(0, 0.85, len(results.sigma)))
    for ax, (method, ((ell, baseline), alpha)) in zip(axes, found.items(), strict=True):
        for values, label, colour in zip(alpha, results.sigma_labels, colours, strict=True):
            ax.plot(ell, values, marker=".", color=colour, label=label)
        ax.plot(ell, 1 + baseline, "--", color="0.4", label="1 + baseline bias")
        ax.set(title=plain(method), xlabel="multipole ℓ")
    axes[0].set(ylabel="mean CMB response α")
    axes[0].ticklabel_format(axis="y", useOffset=False)
    figure.legend(handles=axes[0].lines, title="σ", loc="outside right upper", frameon=False)
    return figure


def _by_level(study: Study, score: str, x: np.ndarray, xlabel: str, ylabel: str) -> Figure:
    """A panel for each method that has this score, or for all if every fit failed."""
    mean, error = study.mean(score), study.error(score)
    scored = np.isfinite(mean).any(axis=(1, 2))
    shown = np.flatnonzero(scored | ~scored.any())
    figure = new_figure(1.6 + 4 * len(shown), 4.2)
    (axes,) = figure.subplots(1, len(shown), sharex=True, sharey=True, squeeze=False)
    colours = colormaps["viridis"](np.linspace(0, 0.85, len(study.sigma)))
    for ax, m in zip(axes, shown, strict=True):
        for level, (label, colour) in enumerate(zip(study.sigma_labels, colours, strict=True)):
            ax.errorbar(x, mean[m, level], error[m, level], marker=".", color=colour, label=label)
        ax.set(title=plain(study.methods[m]), xlabel=xlabel)
    axes[0].set_ylabel(ylabel)
    figure.legend(handles=axes[0].containers, title="σ", loc="outside right upper", frameon=False)
    return figure


def plot_subsets(subsets: Subsets) -> Figure:
    """Draw the result of `channel_subsets`: α and the rms error against the number of channels.

    Errors above ten times that of all the channels together are off the scale.
    """
    figure = new_figure(9.6, 4)
    sizes = subsets.channels.sum(axis=1)
    counts, jitter = np.unique(sizes), np.random.default_rng(0).uniform(-0.2, 0.2, sizes.size)
    panels = {"mean α": subsets.alpha, "mean rms error (µK)": subsets.rms_error}
    for ax, (label, values) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        ax.plot(sizes + jitter, values, ".", markersize=3, alpha=0.5, label="one subset")
        ax.plot(counts, [np.median(values[sizes == n]) for n in counts], "o-", label="median")
        ax.set(xlabel="number of channels", ylabel=label, xticks=counts)
    figure.axes[0].legend(frameon=False)
    least, whole = subsets.rms_error.min(), subsets.rms_error[-1]
    figure.axes[1].set(yscale="log", ylim=(0.8 * least, 10 * whole))
    decimal_ticks(figure.axes[1].yaxis)
    return figure
