"""An audit in one picture."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from jaxsep.calibration.audit import Audit
from jaxsep.calibration.methods import BUILT_IN
from jaxsep.calibration.results import describe_prior
from jaxsep.calibration.sensitivity import Sensitivity, sensitivity
from jaxsep.plots.figure import new_figure, plain
from jaxsep.plots.study import draw_alpha, plot_alpha
from jaxsep.study.results import Study


def plot_audit(
    results: Audit | Study, sensitivities: Sequence[Sensitivity] | None = None
) -> Figure:
    """Draw α against σ with its second-order prediction, and each channel's part in it.

    Args:
        results: Of `audit`; or of `monte_carlo`, whose first sky gives the derivatives.
        sensitivities: Results of `sensitivity`, if they are at hand. By default they are worked
            out for the built-in methods, at the largest σ.
    """
    order = np.argsort(results.rms_sigma)
    if sensitivities is None:
        source, labels = (
            (results.summary, results.labels) if isinstance(results, Audit) else (results, None)
        )
        sensitivities = [
            sensitivity(source, sigma=results.sigma[order[-1]], method=method, labels=labels)
            for method in results.methods
            if method in BUILT_IN
        ]
    slopes = [slope for slope in sensitivities if np.isfinite(slope.alpha.value)]
    if not slopes:
        return plot_alpha(results)

    names, at = slopes[0].labels, describe_prior(slopes[0].sigma)
    panels = {
        "First order in the gains": ("∂α/∂δ", [s.alpha.gradient for s in slopes]),
        f"The worst gain errors at σ = {at}": ("δ (%)", [100 * s.worst_delta for s in slopes]),
    }
    if any(np.any(slope.depth_error) for slope in slopes):
        title = f"More noise in one channel, at σ = {at}"
        panels[title] = "∂⟨α⟩/∂ ln depth", [slope.depth_alpha for slope in slopes]
    figure = new_figure(10, 7.5)
    first, *others = figure.subplot_mosaic("ab;cd" if len(panels) == 3 else "ab;ac").values()
    draw_alpha(first, results)
    first.set(title="Monte Carlo; dashes: the mean to second order")
    first.set_ylim(first.get_ylim())  # The prediction may run far off.
    methods = list(dict.fromkeys([*results.methods, *(slope.method for slope in slopes)]))
    colours = [f"C{methods.index(slope.method)}" for slope in slopes]
    rms, priors = results.rms_sigma[order], [results.sigma[level] for level in order]
    if not any(prior.ndim for prior in priors):  # The prediction is a parabola between them.
        priors = list(rms := np.linspace(0, rms[-1], 21))
    for slope, colour in zip(slopes, colours, strict=True):
        predicted = [slope.alpha.predict(prior)[0] for prior in priors]
        first.plot(100 * rms, predicted, "--", color=colour)

    places, width = np.arange(len(names)), 0.8 / len(slopes)
    for ax, (title, (ylabel, bars)) in zip(others, panels.items(), strict=True):
        for k, (heights, colour) in enumerate(zip(bars, colours, strict=True)):
            ax.bar(places - 0.4 + (k + 0.5) * width, heights, width, color=colour)
        ax.axhline(0, color="0.7", linewidth=0.8)
        ax.set_xticks(places, [plain(_short(name)) for name in names])
        ax.set(title=title, xlabel="channel", ylabel=ylabel)
        if sum(map(len, names)) > 36:
            ax.tick_params(axis="x", labelrotation=90)
    return figure


def _short(name: str) -> str:
    return name if len(name) <= 20 else "…" + name[-19:]
