import gzip
import subprocess
import sys
import tracemalloc

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits

from jaxsep.errors import InputError
from jaxsep.io.maps import read_map, read_maps
from jaxsep.io.masks import read_mask
from jaxsep.io.units import to_microkelvin
from jaxsep.sky.fields import cmb_spectrum
from jaxsep.sphere.beams import gaussian_beam
from jaxsep.sphere.masks import latitude_mask
from jaxsep.sphere.pixel_window import pixel_window

LMAX = 63
_ell, _m = hp.Alm.getlm(LMAX)
_real, _imaginary = np.random.default_rng(0).normal(size=(2, _ell.size))
ALM = (_real + 1j * (_m > 0) * _imaginary) * np.sqrt(cmb_spectrum()[_ell] / (1 + (_m > 0)))


def cmb(nside=32, fwhm=0, alm=ALM):
    return hp.alm2map(hp.almxfl(alm, gaussian_beam(fwhm, LMAX) * pixel_window(nside, LMAX)), nside)


SKY = cmb()
NESTED = hp.reorder(SKY, r2n=True)


@pytest.fixture
def save(tmp_path):
    """Write with healpy, then change keywords, or remove those given as None."""

    def save(sky=SKY, unit="uK", *, name=None, keywords=(), **options):
        path = tmp_path / (name or f"map{len(list(tmp_path.iterdir()))}.fits")
        hp.write_map(path, sky, column_units=unit, **{"dtype": np.float64, **options})
        with fits.open(path, mode="update") as hdus:
            for keyword, value in dict(keywords).items():
                hdus[1].header[keyword] = value
                if value is None:
                    del hdus[1].header[keyword]
        return path

    return save


def wmap(data, bands=("K", "Ka", "Q", "V", "W")):
    return [data / f"wmap9/wmap_band_smth_imap_r7_9yr_{band}_v5.fits" for band in bands]


@pytest.mark.parametrize(
    ("sky", "keywords"),
    [
        (SKY, {"ORDERING": "ring"}),
        (NESTED, {"ORDERING": "NESTED"}),
        (NESTED, {"ORDERING": "NEST"}),
        (NESTED, {"ORDERING": " nested"}),
        (SKY, {"NSIDE": "32"}),
        (SKY, {"NSIDE": None, "PIXTYPE": None, "INDXSCHM": None}),
        (SKY, {"FIRSTPIX": 1, "LASTPIX": 3145728}),
        (SKY, {"TUNIT1": None, "BUNIT": "uK"}),
        (SKY / 1e3, {"TUNIT1": "mK, thermodynamic"}),
        (SKY / 2 - 5, {"TSCAL1": 2, "TZERO1": 10}),
    ],
)
def test_untidy_headers_give_the_clean_map(save, sky, keywords):
    np.testing.assert_allclose(read_maps(save(sky, keywords=keywords)).maps[0], SKY, atol=1e-12)


def test_float32_stays_float32_and_aligned(save):
    single = [save(SKY / 1e6, "K", dtype=np.float32), save(NESTED, nest=True, dtype=np.float32)]
    maps = read_maps(single).maps
    assert maps.dtype == np.float32 and maps.ctypes.data % 64 == 0
    np.testing.assert_allclose(maps, [SKY, SKY], rtol=3e-7)
    assert read_maps([*single, save()]).maps.dtype == np.float64


def test_gzip_and_one_pixel_a_row(save, tmp_path):
    path = tmp_path / "map.fits.gz"
    path.write_bytes(gzip.compress(save(fits_IDL=False).read_bytes()))
    np.testing.assert_array_equal(read_map(path), SKY)


@pytest.mark.parametrize("nest", [False, True])
@pytest.mark.parametrize("partial", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_missing_pixels_become_unseen(save, nest, partial, dtype):
    expected = np.where(latitude_mask(32, 20), SKY, np.nan)
    stored = np.nan_to_num(hp.reorder(expected, r2n=True) if nest else expected, nan=hp.UNSEEN)
    path = save(stored, nest=nest, partial=partial, dtype=dtype)
    np.testing.assert_allclose(
        read_maps(path).maps[0], np.nan_to_num(expected, nan=hp.UNSEEN), rtol=1e-7
    )


def test_every_mark_of_a_missing_pixel(save):
    sky = SKY.copy()
    sky[:5] = np.nan, np.inf, np.float32(hp.UNSEEN), 1e-6 * hp.UNSEEN, -999
    result = read_map(save(sky, keywords={"BAD_DATA": -999}))
    assert np.flatnonzero(result == hp.UNSEEN).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(("pixels", "cause"), [([1, 1], "more than once"), ([1, 48], "not pixels")])
def test_bad_explicit_indices(tmp_path, pixels, cause):
    columns = [fits.Column("PIXEL", "J", array=pixels), fits.Column("T", "E", "K", array=[1, 2])]
    header = fits.Header({"NSIDE": 2, "ORDERING": "RING"})
    fits.BinTableHDU.from_columns(columns, header).writeto(tmp_path / "a.fits")
    with pytest.raises(InputError, match=cause):
        read_map(tmp_path / "a.fits")


def test_columns(save):
    path = save([SKY * 2, SKY / 1e3], ["uK", "mK"], column_names=["Q_STOKES", "I_STOKES"])
    np.testing.assert_allclose(read_map(path), SKY)
    np.testing.assert_allclose(read_maps([path] * 2, column=["q_stokes", "1"]).maps, [2 * SKY, SKY])
    with pytest.raises(InputError, match="--column takes one of: 0 Q_STOKES, 1 I_STOKES"):
        read_map(path, column=2)
    with pytest.raises(InputError, match="listed twice"):
        read_maps([path, path])


@pytest.mark.parametrize(
    ("sky", "keywords", "cause", "remedy"),
    [
        (NESTED, {"ORDERING": None}, "no pixel ordering.*--ordering", {"ordering": "nested"}),
        (SKY, {"TUNIT1": None}, "no unit.*--unit", {"unit": "uK"}),
        (SKY, {"TUNIT1": "unknown"}, "no unit.*--unit", {"unit": "uK"}),
        (SKY, {"TUNIT1": "counts"}, "unknown unit 'counts'.*--unit", {"unit": "uK"}),
        (SKY, {"TTYPE1": "Stokes Q"}, "--column", {"column": 0}),
        (SKY, {"COORDSYS": "local"}, "--coords", {"coords": "G"}),
        (SKY, {"FWHM": 1.0}, "no unit.*--fwhm", {"fwhm": 60}),
        (SKY / 1e3, {}, "less than the CMB.*--unit", {"unit": "force:mK"}),
        (SKY / to_microkelvin("uK_RJ", 94), {"TEMPTYPE": "ANTENNA"}, "--freqs", {"freqs": 94}),
    ],
)
def test_ambiguity_names_the_option_that_settles_it(save, sky, keywords, cause, remedy):
    path = save(sky, keywords=keywords)
    with pytest.raises(InputError, match=f"{path.name}.*{cause}"):
        read_maps(path)
    np.testing.assert_allclose(read_maps(path, **remedy).maps[0], SKY)


def test_one_unit_is_for_the_silent_headers_and_may_not_contradict_the_rest(save):
    labelled, silent = save(SKY / 1e6, "K_CMB"), save(SKY / 1e3, None)
    for unit in ("mK", ["", "mK"], ["K", "mK"]):
        np.testing.assert_allclose(read_maps([labelled, silent], unit=unit).maps, [SKY, SKY])
    with pytest.raises(InputError, match="force:mK"):
        read_maps(labelled, unit="mK")
    with pytest.raises(InputError, match="force:mK"):
        read_maps([labelled, silent], unit=["mK", "mK"])
    with pytest.raises(InputError, match="3 values for 2 maps"):
        read_maps([labelled, silent], unit=["K"] * 3)


def test_intensity_at_857_ghz_needs_a_bandpass(save, tmp_path):
    path = save(SKY * 2.2681e-6, "MJy/sr")
    np.testing.assert_allclose(read_map(path, instrument="planck-2018", freqs=857), SKY)
    with pytest.raises(InputError, match="--bandpass"):
        read_map(path, freqs=857)
    delta = read_map(path, freqs=857, bandpass="delta")
    np.testing.assert_allclose(delta, SKY * 2.268 / 1.44, rtol=5e-3)
    band = tmp_path / "band.csv"
    band.write_text("856.9,1\n857.1,1\n")
    np.testing.assert_allclose(read_map(path, freqs=857, bandpass=band), delta, rtol=1e-5)
    with pytest.raises(InputError, match="is at 545 GHz"):
        read_map(path, freqs=545, bandpass=band)


def test_beams_grids_units_and_coordinates_all_mixed(save, tmp_path):
    table = tmp_path / "beam.txt"
    np.savetxt(table, np.c_[np.arange(200), gaussian_beam(90, 199)])
    equatorial = cmb(64, 60, hp.Rotator(coord=["G", "C"]).rotate_alm(ALM))
    paths = [
        save(cmb(32, 240), coord="G", keywords={"FWHM": (4.0, "[deg]")}),
        save(hp.reorder(cmb(64, 90), r2n=True) / 1e3, "mK", nest=True, coord="G"),
        save(equatorial / to_microkelvin("K_RJ", 94), "K_RJ", coord="C", keywords={"BMAJ": 1}),
    ]
    result = read_maps(paths, fwhm=[None, table, None], freqs=[30, 44, 94])
    assert (result.nside, result.fwhm, result.coords) == (32, 240, "G")
    np.testing.assert_allclose(result.maps, [cmb(32, 240)] * 3, atol=0.02)
    result = read_maps(paths, fwhm=[240, 90, 60], freqs=[30, 44, 94], smooth_to=600, nside=16)
    np.testing.assert_allclose(result.maps, [cmb(16, 600)] * 3, atol=0.02)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"fwhm": [30, 60], "smooth_to": 45}, "map1.fits: --smooth-to 45 would sharpen"),
        ({"smooth_to": 45}, "give --fwhm"),
        ({"fwhm": [30, None]}, "map1.fits: its beam is unknown"),
        ({"fwhm": -1}, "--fwhm takes a positive"),
        ({"fwhm": "1deg"}, "--fwhm takes arcmin or a b_ℓ file"),
        ({"fwhm": 60, "nside": 64}, "too coarse for --nside 64"),
        ({"nside": 20}, "power of 2"),
        ({"instrument": "wmap"}, "5 channels, for 2 maps.*--freqs"),
        ({"instrument": "wmap", "freqs": [23, 150]}, "no channel at 150 GHz"),
        ({"coords": ["C", ""]}, "map1.fits.*--coords"),
        ({"ordering": "nested"}, "force:nested"),
        ({"fwhm": 60, "smooth_to": 600, "nside": 2**17}, r"needs about [\d,.]+ GB"),
    ],
)
def test_refusals(save, options, cause):
    with pytest.raises(InputError, match=cause):
        read_maps([save(), save()], **options)


def test_the_instruments_beams_apply_unless_others_are_given(save):
    paths = [save(cmb(32, 91), keywords={"FREQ": "27"}), save(cmb(32, 30), keywords={"FREQ": 93})]
    result = read_maps(paths, instrument="so-sat")
    assert (result.fwhm, result.freqs, result.instrument.depth) == (91, (27, 93), (35, 2.6))
    assert np.std(result.maps[1] - cmb(32, 91)) < 0.1  # of the 3.5 µK between the two beams
    unchanged = read_maps(paths, instrument="so-sat", fwhm=100)
    np.testing.assert_array_equal(unchanged.maps[1], cmb(32, 30))
    with pytest.raises(InputError, match="header says 27 GHz"):
        read_maps(paths, freqs=[93, 27])


def test_broken_files(save, tmp_path):
    whole = save().read_bytes()
    fits.PrimaryHDU(SKY).writeto(tmp_path / "image.fits")
    (tmp_path / "short.fits").write_bytes(whole[:50000])
    (tmp_path / "short.fits.gz").write_bytes(gzip.compress(whole)[:50000])
    (tmp_path / "page.fits").write_text("<html>404</html>")
    (tmp_path / "empty.fits").touch()
    save(name="stale.fits", keywords={"NSIDE": 64})
    save(np.full(12, hp.UNSEEN), name="blank.fits")
    causes = {
        "image.fits": "no binary table",
        "short.fits": "ends before",
        "short.fits.gz": "damaged|ends before",
        "page.fits": "not a FITS file",
        "empty.fits": "not a FITS file",
        "stale.fits": "NSIDE = 64",
        "blank.fits": "no data",
        "absent.fits": "No such file",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name}.*({cause})"):
            read_maps(tmp_path / name)


def test_reading_holds_little_more_than_the_maps(save):
    sky = np.random.default_rng(1).normal(0, 100, 12 * 512**2)
    paths = [save(sky, nest=True, dtype=np.float32) for _ in range(4)]
    tracemalloc.start()
    maps = read_maps(paths).maps
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < maps.nbytes + 4 * sky.size + 30e6
    np.testing.assert_array_equal(maps[3], hp.read_map(paths[3]))


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int16, np.int64, np.float32])
def test_masks_of_any_type_and_nside(save, dtype):
    mask = latitude_mask(16, 20)
    path = save(hp.reorder(mask, r2n=True).astype(dtype), None, nest=True, dtype=dtype)
    assert read_mask(path, 16).dtype == bool
    np.testing.assert_array_equal(read_mask(path, 32), hp.ud_grade(1.0 * mask, 32) == 1)
    np.testing.assert_array_equal(read_mask(path, 4), hp.ud_grade(1.0 * mask, 4) == 1)


def test_one_mask_of_several_is_chosen_by_name(save):
    cuts = [1.0 * latitude_mask(4, degrees) for degrees in (20, 40)]
    path = save(cuts, None, column_names=["GAL070", "GAL040"])
    np.testing.assert_array_equal(read_mask(f"{path}[GAL040]", 4), cuts[1])
    with pytest.raises(InputError, match=r"1 GAL040.*\[NAME\]"):
        read_mask(path, 4)


def test_a_logical_column_is_a_mask(tmp_path):
    mask = latitude_mask(4, 20)
    header = fits.Header({"ORDERING": "RING"})
    table = fits.BinTableHDU.from_columns([fits.Column("GOOD", "L", array=mask)], header)
    table.writeto(tmp_path / "a.fits")
    np.testing.assert_array_equal(read_mask(tmp_path / "a.fits", 4), mask)


def test_apodised_rotated_and_unusable_masks(save):
    weights = np.r_[hp.UNSEEN, np.nan, np.linspace(0, 1, 46)]
    np.testing.assert_array_equal(read_mask(save(weights), 2), np.r_[0, 0, weights[2:]])
    turned = read_mask(save(1.0 * latitude_mask(64, 20), coord="G"), 64, coords="C")
    assert (turned != latitude_mask(64, 20, coords="C")).mean() < 0.01
    with pytest.raises(InputError, match="not a mask"):
        read_mask(save(), 32)
    with pytest.raises(InputError, match="no whole pixel"):
        read_mask(save(0 * SKY), 32)


def test_real_wmap_maps(data):
    result = read_maps(wmap(data), instrument="wmap", fwhm=60)
    np.testing.assert_allclose(result.maps, [1e3 * hp.read_map(p) for p in wmap(data)], rtol=1e-6)
    assert (result.nside, result.fwhm, result.coords) == (128, 60, None)
    with pytest.raises(InputError, match=r"smoother than the CMB.*--fwhm"):
        read_maps(wmap(data), instrument="wmap")
    with pytest.raises(InputError, match="named like channel Ka"):
        read_maps(wmap(data, ["Ka", "K", "Q", "V", "W"]), instrument="wmap", fwhm=60)


def test_other_real_files(data):
    regions = data / "wmap9/wmap_ilc_rgn_defn_r7_9yr_v5.fits"
    for column in (0, 1):
        expected = hp.read_map(regions, field=column)
        np.testing.assert_array_equal(read_map(regions, raw=True, column=column), expected)
    masked = sorted((data / "wmap7_masked").iterdir())
    holes = hp.mask_bad(read_maps(masked[:2], unit="mK").maps)
    np.testing.assert_array_equal(holes[0], ~read_mask(masked[2], 32))
    smica = data / "planck/CMB_I_SMICA_128_R2.00.fits"
    assert read_maps(smica, unit="K", instrument="planck", freqs=217).fwhm == 5
    dust = data / "pysm2/check1therm_353p0_64.fits"
    np.testing.assert_allclose(read_map(dust), 12.9 * hp.read_map(dust), rtol=2e-3)
    with pytest.raises(InputError, match="Stokes Q"):
        read_map(next((data / "pysm_qu").iterdir()))


def test_reading_and_writing_do_not_import_healpy(save, tmp_path):
    script = (
        "import sys; from jaxsep.io import maps, masks, output\n"
        "output.write_map(sys.argv[2], maps.read_map(sys.argv[1], nside=16))\n"
        "assert 'healpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, save(), tmp_path / "out.fits"], check=True)


def test_one_unit_does_not_turn_a_stray_file_into_a_channel(save):
    paths = [save(), save(2 * SKY, "counts")]
    with pytest.raises(InputError, match="'counts', unlike the others'; leave the file out"):
        read_maps(paths, unit="uK")
    assert np.array_equal(read_maps(paths, unit=["", "uK"]), [SKY, 2 * SKY])
