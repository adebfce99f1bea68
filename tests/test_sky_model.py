import healpy as hp
import numpy as np
import pytest
from reference import sky as reference

from jaxsep.errors import InputError
from jaxsep.sky.emission import modified_blackbody, rj_to_cmb
from jaxsep.sky.instruments import Instrument
from jaxsep.sky.model import COMPONENTS, Sky, Template
from jaxsep.sky.simulator import Simulator

PAIR = Instrument("pair", [40, 220], [300, 100], [1, 1])
FREQS = np.array(PAIR.freqs)[:, None]


def foregrounds(nside, **options):
    return Simulator(PAIR, nside=nside, sky=Sky(**options)).foregrounds


def clouds(nside, count=2):
    """Positive maps with a sharp, bright plane."""
    z = hp.pix2vec(nside, np.arange(12 * nside**2))[2]
    return np.random.default_rng(0).lognormal(size=(count, z.size)) / (0.002 + z**2)


def test_the_users_foregrounds_replace_the_built_in_ones_unless_those_are_named():
    maps = clouds(8)
    assert Sky().components == Sky(hits=maps).components == COMPONENTS
    assert Sky(foregrounds=maps).components == ()
    assert Sky(templates=[Template(maps[0], 30, "free-free")]).components == ()
    both = foregrounds(8, components=["thermal-sz"], foregrounds=maps, foreground_fwhm=300)
    np.testing.assert_allclose(both - foregrounds(8, components="thermal-sz"), maps, rtol=1e-12)


@pytest.mark.parametrize("nside", [16, 8])
def test_maps_go_from_their_own_beams_to_the_common_one(nside):
    maps = clouds(16)
    sky = Sky(foregrounds=maps, foreground_fwhm=[600, 0])
    ours = Simulator(PAIR, nside=nside, fwhm=1000, sky=sky).foregrounds
    expected = [reference.convolved(maps[0], 800), reference.convolved(maps[1], 1000)]
    np.testing.assert_allclose(ours, hp.ud_grade(expected, nside), rtol=0.02)


def test_maps_coarser_than_the_common_beam_share_their_widest():
    maps = clouds(16)
    ours = foregrounds(16, foregrounds=maps, foreground_fwhm=[1000, 600])
    np.testing.assert_array_equal(ours[0], maps[0])
    np.testing.assert_allclose(ours[1], reference.convolved(maps[1], 800), rtol=0.02)


def test_coarse_maps_keep_their_flux_and_do_not_ring():
    maps = clouds(8)
    ours = foregrounds(32, foregrounds=maps, foreground_fwhm=500)
    np.testing.assert_allclose(ours.mean(axis=1), maps.mean(axis=1), rtol=1e-4)
    assert ours.min() > 0


def test_templates_follow_named_laws_and_functions_with_maps_of_parameters():
    (dust, radio), index = clouds(64), np.linspace(1.3, 1.8, 12 * 4**2)
    slope = np.linspace(-3.2, -2.8, radio.size)
    templates = [
        Template(dust, 353, "modified-blackbody", {"index": index, "temperature": 18}, fwhm=300),
        Template(radio, 23, lambda freq: freq**slope, fwhm=300),
    ]
    fine = hp.ud_grade(index, 64)
    grey = modified_blackbody(FREQS, fine, 18) / modified_blackbody(353, fine, 18)
    expected = (dust * grey + radio * (FREQS / 23) ** slope) * rj_to_cmb(FREQS)
    np.testing.assert_allclose(foregrounds(64, templates=templates), expected, rtol=1e-12)


ONES = np.ones(12)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Sky(["thermal_dust"]), "did you mean 'thermal-dust'"),
        (lambda: Sky(foregrounds=ONES), r"shape \(channel, pixel\)"),
        (lambda: Sky(foregrounds=np.ones((2, 13))), "not a HEALPix map"),
        (lambda: Sky(foregrounds=[ONES, np.ones(48)]), "maps of one nside"),
        (lambda: Sky(foregrounds=[ONES * np.float32(hp.UNSEEN)]), "12 pixels are NaN or UNSEEN"),
        (lambda: Sky(foregrounds=[ONES], foreground_fwhm=[1, 2]), "one per map"),
        (lambda: Sky(hits=-ONES), "negative"),
        (lambda: Sky(cmb_spectrum=np.ones((4, 100))), "one C_ℓ per ℓ"),
        (lambda: Sky(cmb_spectrum=[0, 0, -1]), "never negative"),
        (lambda: Template(ONES, 30, "powerlaw"), "did you mean 'power-law'"),
        (lambda: Template(ONES, 30, "power-law", {"beta": -3}), "beta"),
        (lambda: Template(ONES, 0, "power-law"), "frequency must be positive"),
        (lambda: foregrounds(8, templates=[Template(ONES, 30, lambda f: f - 30)]), "not finite"),
        (lambda: foregrounds(8, templates=[Template(ONES, 30, lambda f: [f, f])]), "2 values"),
    ],
)
def test_bad_skies_name_the_cause(make, cause):
    with pytest.raises(InputError, match=cause):
        make()


def test_a_steady_sky_has_the_same_foregrounds_every_time():
    quiet = Instrument("quiet", [30, 857], [300, 300], [1e-9, 1e-9])
    for sky in Sky(["radio-sources"]), Sky(["infrared-sources"]), Sky().without_changing_sources():
        first, second = map(Simulator(quiet, nside=8, sky=sky).observe, (0, 1))
        assert np.allclose(first.maps - first.cmb, second.maps - second.cmb) == sky.is_steady
    assert sky.is_steady and len(sky.components) == 7
    assert not Sky([], hits=np.ones(12)).is_steady


def test_a_sky_prints_as_one_line():
    sky = Sky("thermal-sz", templates=[Template(np.ones(768), 30, "power-law")], hits=np.ones(12))
    template = "<Template: power-law from 30 GHz, nside 8>"
    assert repr(sky) == f"<Sky in T: CMB, thermal-sz, hit map, {template}>"
