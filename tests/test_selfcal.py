import json

import numpy as np
import pytest
from reference.selfcal import cell_chi2, em_gains

from jaxsep import InputError, Simulator
from jaxsep.calibration import smica, smica_cost
from jaxsep.calibration.selfcal import DEFAULT_SIGMA, calibrate, fit_gains
from jaxsep.calibration.selfcal_cells import Cells, measure_cells
from jaxsep.cli.main import main
from jaxsep.io.maps import read_maps
from jaxsep.io.output import write_map
from jaxsep.sphere.healpix import UNSEEN
from jaxsep.sphere.masks import latitude_mask, nearest

GAINS = np.array([1.012, 0.991, 1.006, 1.0, 0.987])
LAWS = np.array([[3.0, 1.2, 0.5, 0.1, 0.05], [0.05, 0.1, 0.2, 0.6, 2.0]]).T
EDGES = np.linspace(20, 320, 11).astype(int)


def toy(seed, *, cmb=GAINS, laws=LAWS, noise=0.1, drift=0.0):
    """Sample covariances of a CMB, correlated foregrounds in three regions, and noise."""
    rng = np.random.default_rng(seed)
    ell, modes = (EDGES[1:] + EDGES[:-1]) / 2, np.tile(np.diff(EDGES**2) // 3, (3, 1))
    cov = np.empty((3, 10, 5, 5))
    for (region, band), count in np.ndenumerate(modes):
        slopes = np.linspace(-0.5, 0.5, laws.shape[1])
        amplitudes = 0.15 * 3**region * (ell[band] / 100) ** slopes
        sources = rng.standard_normal((laws.shape[1], count)) + rng.standard_normal(count) / 2
        x = np.outer(cmb, rng.standard_normal(count)) + laws * amplitudes @ sources
        x += noise * (ell[band] / 100) ** 0.5 * rng.standard_normal((5, count))
        x *= np.exp(drift * (ell[band] / EDGES[-1]) ** 2 * np.array([1, -1, 0.5, 0, -0.5]))[:, None]
        cov[region, band] = x @ x.T / count
    return Cells(cov, modes.astype(float), EDGES, 1.0)


def pulls(result, truth=GAINS):
    others = np.arange(5) != result.reference
    return (result.gains - truth / truth[result.reference])[others] / result.errors[others]


def best_match(cells, rank, sigma=0.05):
    problem = smica.pose(cells.cov.reshape(30, 5, 5), cells.modes.ravel(), np.zeros(30))
    prior = sigma * np.eye(5)
    starts = smica.starts(problem, prior, np.zeros(11))
    fit = min((smica.match(problem, prior, 0.0, rank, s) for s in starts), key=lambda f: f.cost)
    return problem, fit, np.exp(sigma * fit.point.normals[:5])


@pytest.fixture(scope="module")
def sky():
    return Simulator("wmap", nside=64, seed=3).observe(0).maps * GAINS[:, None]


@pytest.fixture(scope="module")
def plain(sky):
    return calibrate(sky, reference=3)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_projected_cost_equals_the_literal_least_squares(rank):
    cells = toy(0)
    problem, fit, gains = best_match(cells, rank)
    laws = problem.unit[:, None] * fit.point.basis[:, :rank]
    pairs = zip(cells.cov.reshape(30, 5, 5), cells.modes.ravel(), strict=True)
    literal = sum(
        cell_chi2(cov, modes, gains, laws, smica_cost.NOISE_PRIOR) for cov, modes in pairs
    )
    assert fit.chi2 == pytest.approx(literal, rel=1e-6)


@pytest.mark.parametrize("rank", [1, 2, 4])
def test_the_slope_is_that_of_the_cost(rank):
    rng, prior = np.random.default_rng(rank), 0.05 * np.eye(5) + 0.003
    problem = best_match(toy(0), rank)[0]._replace(
        lever=rng.random(30), leak=0.01 * rng.normal(size=(30, 5))
    )
    point = smica.starts(problem, prior, 0.1 * rng.normal(size=11))[0]
    slope = smica_cost.expand(problem, prior, 0.01, rank, point).slope

    def cost(change):
        return smica_cost.expand(problem, prior, 0.01, rank, smica.move(point, rank, change)).cost

    steps = 1e-6 * np.eye(slope.size)
    differences = [(cost(-step) - cost(step)) / 4e-6 for step in steps]
    np.testing.assert_allclose(slope, differences, rtol=1e-4, atol=1e-3)


def test_fit_agrees_with_maximum_likelihood_by_em():
    cells = toy(1, noise=0.3)
    gains = best_match(cells, 2)[2]
    exact = em_gains(cells.cov.reshape(30, 5, 5), cells.modes.ravel(), 2, steps=3000, reference=3)
    errors = fit_gains(cells, reference=3).errors
    assert np.all(np.abs(gains / gains[3] - exact) <= 0.3 * errors)


def test_errors_of_one_fit_match_its_scatter_when_the_model_is_exact():
    relative = 0.05 * np.delete(np.eye(5) - np.eye(5)[3], 3, axis=0)
    squares = []
    for seed in range(30):
        fit = best_match(toy(seed), 2)[1]
        miss = relative @ (fit.point.normals[:5] - np.log(GAINS) / 0.05)
        squares.append(miss @ np.linalg.solve(relative @ fit.cov[:5, :5] @ relative.T, miss))
    assert np.mean(squares) == pytest.approx(4, abs=3 * np.sqrt(8 / 30))


def test_errors_cover_and_the_dimension_is_found():
    results = [fit_gains(toy(seed), reference=3) for seed in range(10)]
    assert {result.rank for result in results} == {2}
    assert np.std([pulls(result) for result in results]) < 1.1
    assert np.mean([result.chi2 / result.dof for result in results]) == pytest.approx(1, abs=0.12)


def test_changing_the_reference_only_renormalises():
    first, second = (fit_gains(toy(2), reference=channel) for channel in (3, 1))
    np.testing.assert_allclose(first.gains / first.gains[1], second.gains, rtol=1e-12)
    assert (second.gains[1], second.errors[1]) == (1, 0)
    assert first.errors[1] / first.gains[1] == pytest.approx(second.errors[3] / second.gains[3])
    np.testing.assert_allclose(np.diag(second.cov), second.errors**2)


def test_a_channel_swamped_by_noise_is_not_constrained():
    cells = toy(3, laws=LAWS[:, :1] / 3)
    result = fit_gains(cells._replace(cov=cells.cov + np.diag([0, 0, 0, 0, 1e4])))
    assert not result.constrained[4] and result.constrained.sum() >= 3
    assert result.errors[4] == pytest.approx(DEFAULT_SIGMA, rel=0.2)
    assert result.reference != 4


def test_maps_without_cmb_constrain_nothing():
    result = fit_gains(toy(4, cmb=np.zeros(5)))
    assert not result.constrained.any()
    assert result.gains.tolist() == [1] * 5


@pytest.mark.parametrize("drift", [0.02, 0.2])
@pytest.mark.parametrize("foregrounds", [0, 2])
def test_mismatched_beams_do_not_pass_for_gains(drift, foregrounds):
    result = fit_gains(toy(5, drift=drift, laws=LAWS[:, :foregrounds]), reference=3)
    assert np.abs(pulls(result)).max() < 3


def test_exact_beams_narrow_the_errors():
    doubted, trusted = (fit_gains(toy(9), reference=3, exact_beams=x) for x in (False, True))
    assert trusted.drift == 0 < doubted.drift
    assert trusted.errors.sum() < doubted.errors.sum() and np.abs(pulls(trusted)).max() < 3


def test_a_drift_is_measured():
    steady, drifting = (fit_gains(toy(5, drift=x, laws=LAWS[:, :0])).drift for x in (0, 0.02))
    assert steady < 0.002 and 0.005 < drifting < 0.04


def test_too_many_foregrounds_widen_the_errors():
    laws = np.column_stack([LAWS, np.random.default_rng(0).uniform(0, 1, (5, 4))])
    result = fit_gains(toy(6, laws=laws), reference=3)
    assert np.abs(pulls(result)).max() < 3
    assert np.all(result.errors >= 2 * fit_gains(toy(6), reference=3).errors)


def test_gains_far_outside_the_prior_widen_it():
    gains = np.array([1.1, 0.93, 1.05, 1, 0.92])
    result = fit_gains(toy(7, cmb=gains), sigma=0.002, reference=3)
    assert result.widened > 10
    assert np.abs(pulls(result, gains)).max() < 3


def test_channels_known_to_agree_stay_equal():
    result = fit_gains(toy(8, cmb=[1.01, 1, 1, 1, 0.99]), sigma=[0.01, 0, 0, 0, 0.01], reference=3)
    assert result.gains[1:4].tolist() == [1, 1, 1]


def test_gains_are_recovered_from_a_simulated_sky(plain):
    assert np.abs(pulls(plain)).max() < 3
    assert plain.errors[2:].max() < 0.004


def test_calibration_compiles_nothing_and_prints_its_channels(sky, compilations):
    labels = "K", "Ka", "<Q>", "V", "W"
    result = calibrate(sky, mask=latitude_mask(64, 8), sigma=0.02, reference=3, labels=labels)
    assert compilations == []
    assert "Gains relative to V" in repr(result) and "&lt;Q&gt;" in result._repr_html_()


def test_cells_follow_gains_and_offsets_exactly(sky):
    everywhere = np.ones(sky.shape[1], bool)
    cells, moved = (measure_cells(x, everywhere) for x in (sky, sky / GAINS[:, None] + 1e3))
    ratio = cells.cov / (moved.cov * np.outer(GAINS, GAINS))
    np.testing.assert_allclose(ratio, ratio[0, 0, 0, 0], rtol=1e-6)


def test_what_lies_under_the_mask_is_never_read(sky):
    mask = latitude_mask(64, 5)
    result = calibrate(sky, mask=mask)
    for other in (
        calibrate(np.where(mask, sky, np.nan), mask=mask),
        calibrate(np.where(mask, sky, UNSEEN)),
    ):
        np.testing.assert_allclose(other.gains, result.gains, rtol=1e-9)
    assert np.abs(pulls(result)).max() < 3


def test_fine_maps_are_averaged_to_the_working_grid(sky, plain, monkeypatch):
    monkeypatch.setattr("jaxsep.calibration.selfcal_cells.NSIDES", (32, 64))
    fine = np.stack([nearest(row, 128) for row in sky])
    fine[1, ::97] = UNSEEN
    result = calibrate(fine, reference=3)
    assert np.all(np.abs(result.gains - plain.gains) <= 0.3 * plain.errors)


def test_bad_input_names_its_cause(sky):
    for maps, options, message in [
        (sky[:2], {}, "3 to 24 channels"),
        (sky[:, :-1], {}, "not a HEALPix map"),
        (sky[:, : 12 * 16**2], {}, "nside 32 or more"),
        (sky[[0, 1, 2, 3, 3]], {}, "duplicate"),
        (np.vstack([sky[:4], 0 * sky[:1] + 0.1]), {}, "constant.*channel 4"),
        (np.where(sky == sky[2, 7], np.inf, sky), {}, "infinite.*channel 2"),
        (np.vstack([sky[:4], np.nan * sky[:1]]), {}, "mask is empty"),
        (sky, {"labels": ["K"]}, "1 labels"),
        (sky, {"reference": 5}, "0 to 4"),
        (sky, {"sigma": 1}, "sigma is a fraction"),
        (sky, {"mask": latitude_mask(64, 85)}, "too few independent modes"),
    ]:
        with pytest.raises(InputError, match=message):
            calibrate(maps, **options)


def test_command_writes_gains_that_separate_takes(sky, plain, tmp_path, capsys):
    paths = [str(tmp_path / f"{index}.fits") for index in range(5)]
    for path, row in zip(paths, sky, strict=True):
        write_map(path, row, fwhm=54)
    out, shared = tmp_path / "gains.json", [*paths, "--instrument", "wmap"]
    assert main(["calibrate", *shared, "--reference", "v", "--out", str(out), "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    del record["device"]
    assert record == json.loads(out.read_text())
    np.testing.assert_allclose(record["gains"], plain.gains, atol=1e-4)
    assert main(["separate", *shared, "--gains", str(out), "--json"]) == 0
    assert np.dot(json.loads(capsys.readouterr().out)["weights"], record["gains"]) == pytest.approx(
        1
    )

    for name in ("41", "40.7 GHz", "2", "2.fits"):
        assert main(["calibrate", *shared, "--reference", name]) == 0
        assert "Gains relative to Q" in capsys.readouterr().out
    assert main(["calibrate", *shared, "--reference", "X"]) == 1
    assert "names none of the channels" in capsys.readouterr().err
    assert main(["calibrate", *shared, "--out", str(out)]) == 1
    assert record == json.loads(out.read_text())


def test_real_wmap_agrees_with_one_and_follows_injected_gains(data):
    name = "wmap9/wmap_band_smth_imap_r7_9yr_{}_v5.fits"
    maps = read_maps([data / name.format(band) for band in ("K", "Ka", "Q", "V", "W")]).maps
    before, after = (calibrate(x, reference=3) for x in (maps, maps * GAINS[:, None]))
    assert np.abs(pulls(before, np.ones(5))).max() < 3
    assert before.errors.max() < 0.01
    np.testing.assert_allclose(after.gains / before.gains, GAINS, atol=0.001)
