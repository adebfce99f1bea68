import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxsep as js
from jaxsep import plots
from jaxsep.sphere.healpix import latitudes


@pytest.fixture(scope="module")
def study():
    return js.load_study(Path(__file__).parent / "data" / "study-version-1.nc")


def test_importing_jaxsep_leaves_matplotlib_alone():
    script = "import sys, jaxsep; sys.exit('matplotlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_map_hides_missing_pixels_and_marks_saturation():
    values = np.where(latitudes(8) > 70, js.UNSEEN, latitudes(8))
    figure = plots.plot_map({r"$\x$": values, "b": values / 10}, mask=values > -30, limit=50)
    first, second = (ax.images[-1] for ax in figure.axes[:2])
    north, equator, south = first.get_array().filled(np.nan)[[3, 180, 330], 360]
    assert np.isnan([north, south]).all() and abs(equator) < 5
    assert first.get_clim() == second.get_clim() == (-50, 50)
    assert second.colorbar.extend == "max"
    assert figure._repr_png_().startswith(b"\x89PNG")  # and that title is not mathematics


def test_the_default_scale_ignores_missing_pixels_and_a_few_bright_ones():
    values = np.r_[js.UNSEEN, np.nan, 1e6, np.ones(765)]
    assert plots.plot_map(values).axes[0].images[-1].get_clim() == (-1, 1)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (np.ones((2, 12)), {}, "dictionary of maps"),
        (np.ones(12), {"mask": np.ones(48)}, "mask has shape"),
        (np.full(12, js.UNSEEN), {}, "nothing to draw"),
        (np.ones(12), {"limit": -1}, "must be positive"),
    ],
)
def test_maps_that_cannot_be_drawn_are_refused(values, options, message):
    with pytest.raises(js.InputError, match=message):
        plots.plot_map(values, **options)


def test_a_study_is_drawn_with_its_own_numbers(study):
    figure = plots.plot_study(study)
    for ax, score in zip(figure.axes, ("alpha", "rms_error"), strict=True):
        assert_allclose([bars[0].get_ydata() for bars in ax.containers], study.mean(score))
        assert_allclose(ax.containers[0][0].get_xdata(), 100 * study.rms_sigma)


def test_an_audit_of_ones_own_method_has_no_derivatives_to_draw(study):
    own = replace(study, methods=tuple(f"my {name}" for name in study.methods))
    assert len(plots.plot_audit(own).axes) == 1


def test_a_spectrum_is_drawn_over_the_theory_as_d_ell():
    ell = np.array([10.0, 20.0])
    spectrum = js.spectra.Spectrum(ell, 3 * ell, np.eye(2), np.array([5, 15, 25]), np.eye(2))
    (ax,) = plots.plot_spectrum(spectrum, theory=np.full(40, 2 * np.pi)).axes
    x, y = ax.lines[0].get_data()
    assert_allclose(y, x * (x + 1))
    assert_allclose(ax.containers[0][0].get_xydata(), [[10, 30], [20, 60]])


def test_a_prior_that_differs_between_channels_is_off_the_curve(study):
    uneven = np.linspace(0, 0.01, len(study.instrument.freqs))
    curve, apart = (
        js.plots.plot_alpha(study.rescore(sigma=[0, uneven, 0.01], methods="ilc"))
        .axes[0]
        .containers
    )
    assert list(curve[0].get_xdata()) == [0, 1] and apart[0].get_linestyle() == "None"
