"""MASTER as Hivon et al. (2002) write it: 3j symbols, a full matrix, healpy's transforms."""

import healpy as hp
import numpy as np
from scipy.special import gammaln


def squared_3j(a, b, c):
    """(a b c; 0 0 0)², from its closed form."""
    total = a + b + c
    allowed = (total % 2 == 0) & (c >= abs(a - b)) & (c <= a + b)
    log = 2 * gammaln(total / 2 + 1) - gammaln(total + 2)
    for ell in (a, b, c):
        rest = np.where(allowed, total - 2 * ell, 0)
        log = log + gammaln(rest + 1) - 2 * gammaln(rest / 2 + 1)
    return np.exp(np.where(allowed, log, -np.inf))


def coupling_matrix(mask, lmax, iterations):
    mask_power = hp.anafast(mask, iter=iterations)
    a, b, c = np.ix_(range(lmax + 1), range(lmax + 1), range(mask_power.size))
    return ((2 * b + 1) * (2 * c + 1) * mask_power[c] * squared_3j(a, b, c)).sum(2) / (4 * np.pi)


def bandpowers(first, second, mask, edges, window, iterations=0):
    """The bandpowers and their windows, where `window` is F_ℓ B²_ℓ."""
    lmax = edges[-1] - 1
    to_bins, from_bins = np.zeros((len(edges) - 1, lmax + 1)), np.zeros((lmax + 1, len(edges) - 1))
    for b in range(len(edges) - 1):
        for ell in range(edges[b], edges[b + 1]):
            to_bins[b, ell] = ell * (ell + 1) / (2 * np.pi) / (edges[b + 1] - edges[b])
            from_bins[ell, b] = 2 * np.pi / (ell * (ell + 1))
    coupled = to_bins @ (coupling_matrix(mask, lmax, iterations) * window[: lmax + 1])
    pseudo = hp.anafast(first * mask, second * mask, lmax=lmax, iter=iterations)
    matrix = coupled @ from_bins
    return np.linalg.solve(matrix, to_bins @ pseudo), np.linalg.solve(matrix, coupled)


def without_dipole(sky, mask):
    """`sky`, less the monopole and dipole that fit it best with the weights `mask`."""
    design = np.vstack([np.ones(sky.size), hp.pix2vec(hp.get_nside(sky), np.arange(sky.size))])
    return sky - np.linalg.solve(design * mask @ design.T, design @ (mask * sky)) @ design


def apodise(mask, degrees, taper):
    vectors = np.transpose(hp.pix2vec(hp.get_nside(mask), np.arange(mask.size)))
    cosine = np.minimum((vectors @ vectors[mask == 0].T).max(axis=1), 1)
    x = np.minimum(np.sqrt((1 - cosine) / (1 - np.cos(np.radians(degrees)))), 1)
    shape = x - np.sin(2 * np.pi * x) / (2 * np.pi) if taper == "C1" else np.sin(np.pi * x / 2) ** 2
    return mask * shape
