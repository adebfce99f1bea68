"""What a careful user would write without jaxsep. Each peer imports its own libraries."""

import numpy as np

from jaxsep.sphere.beams import gaussian_beam

SEPARATE = """
import sys
import healpy as hp
import numpy as np

*paths, out = sys.argv[1:]
maps = np.array([hp.read_map(path, dtype=np.float64) for path in paths])
z = hp.pix2vec(hp.get_nside(maps[0]), np.arange(maps.shape[1]))[2]
cov = np.cov(np.compress(np.abs(z) > np.sin(np.radians(20)), maps, axis=1))
weights = np.linalg.solve(cov, np.ones(len(maps)))
hp.write_map(out, weights / weights.sum() @ maps, dtype=np.float64)
"""
"""`jaxsep separate MAPS --cut 20 --out OUT`, as a script."""


def covariance(maps, mask):
    return np.cov(np.compress(mask, maps, axis=1))


def ilc_weights(cov):
    weights = np.linalg.solve(cov, np.ones(len(cov)))
    return weights / weights.sum()


def ilc(maps, mask):
    return ilc_weights(covariance(maps, mask)) @ maps


def alpha(cov):
    """α as a function of (draw, channel) errors: factored, and in chunks that stay in cache."""
    scale = np.sqrt(np.diag(cov))
    root = np.linalg.inv(np.linalg.cholesky(cov / np.outer(scale, scale))) / scale

    def factored(delta):
        alphas = []
        for start in range(0, len(delta), 8192):
            white = root @ (1 / (1 + delta[start : start + 8192])).T
            alphas.append(root.sum(axis=1) @ white / np.einsum("ij,ij->j", white, white))
        return np.concatenate(alphas)

    return factored


def audit(cov, levels, draws):
    """The mean and the mean square of α at each level, from the same normals."""
    factored, rng, sums = alpha(cov), np.random.default_rng(0), np.zeros((len(levels), 2))
    for start in range(0, draws, 2**16):
        normals = rng.standard_normal((min(2**16, draws - start), len(cov)))
        sums += [(a.sum(), a @ a) for a in (factored(sigma * normals) for sigma in levels)]
    return sums / draws


def whitening(cov, noise_cov):
    """The directions that jaxsep keeps, as rows."""
    from scipy.linalg import eigh

    values, vectors = eigh(cov, noise_cov)
    return (vectors / np.sqrt(values)).T[values > 1.5][::-1]


def whitened(maps, mask, noise_cov):
    """Those rows, and the used pixels in them."""
    used = np.compress(mask, maps, axis=1)
    used -= used.mean(axis=1, keepdims=True)
    basis = whitening(used @ used.T / used.shape[1], noise_cov)
    return basis, basis @ used


def scikit(contrast, tol):
    """scikit-learn's FastICA for white data, with a cube that needs no `pow`."""
    from sklearn.decomposition import FastICA

    def cube(y):
        square = y * y
        return square * y, 3 * square.mean(axis=-1)

    fun = {"cube": cube, "tanh": "logcosh", "gauss": "exp"}[contrast]
    return FastICA(fun=fun, tol=tol, random_state=0, whiten=False)


def fastica(maps, mask, noise_cov, contrast, tol=1e-7):
    """The sources on every pixel, and the number of steps."""
    basis, white = whitened(maps, mask, noise_cov)
    ica = scikit(contrast, tol).fit(white.T)
    return ica.components_ @ basis @ maps, ica.n_iter_


def harmonic_ilc(maps, widths, common, edges, **quadrature):
    """The harmonic ILC's map, and a function that applies its weights to other maps."""
    import healpy as hp

    count, lmax, nside = len(maps), edges[-1] - 1, hp.get_nside(maps[0])
    ratios = np.array([gaussian_beam(w, lmax) for w in widths]) / gaussian_beam(common, lmax)

    def transform(maps):
        return [hp.map2alm(row, lmax, **quadrature) for row in maps]

    def combine(alm):
        return hp.alm2map(sum(map(hp.almxfl, alm, filters)), nside)

    alm, spectra = transform(maps), np.empty((count, count, lmax + 1))
    for i, j in zip(*np.triu_indices(count), strict=True):
        spectra[i, j] = spectra[j, i] = hp.alm2cl(alm[i], alm[j]) / (ratios[i] * ratios[j])
    sums = np.add.reduceat(spectra * (2 * np.arange(lmax + 1) + 1), edges[:-1], axis=2)
    filters = np.zeros((count, lmax + 1))
    for cov, first, stop in zip(sums.T, [0, *edges[1:-1]], edges[1:], strict=True):
        alive = ratios[:, stop - 1] > 1e-3
        weights = ilc_weights(cov[alive][:, alive])
        filters[alive, first:stop] = weights[:, None] / ratios[alive, first:stop]
    return combine(alm), lambda maps: combine(transform(maps))


def transforms(count, nside, lmax, spin=0):
    """The floor of a harmonic job: a function that runs bare ducc0 syntheses into one buffer."""
    from jaxsep.sphere.harmonics import synthesis

    pair = (2,) if spin else ()
    alm, out = (
        np.ones((*pair, (lmax + 1) * (lmax + 2) // 2), complex),
        np.ones((*pair, 12 * nside**2)),
    )
    return lambda: [synthesis(alm, nside, spin=spin, out=out) for _ in range(count)]
