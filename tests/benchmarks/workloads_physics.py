"""Held-out workloads from imaging and physics. Nothing is ever tuned on them."""

import numpy as np
from race import Problem
from scipy.fft import fft2, fftfreq, ifft2
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.spatial.distance import pdist, squareform
from sklearn import datasets
from workloads_parts import between, laplacian, picture, slopes, slopes_adjoint, variation


def differences_of(image):
    return np.roll(image, -1, 0) - image, np.roll(image, -1, 1) - image


def divergence(down, across):
    return np.roll(down, 1, 0) - down + np.roll(across, 1, 1) - across


def deblurring():
    def blur(image):
        return gaussian_filter(image, 2, mode="wrap")

    truth = datasets.load_sample_image("flower.jpg")[100:356, 200:456, 0] / 255
    seen = blur(truth) + np.random.default_rng(0).normal(0, 0.01, truth.shape)

    def fun(v):
        image = v.reshape(seen.shape)
        residual, (down, across) = blur(image) - seen, differences_of(image)
        edges = np.sqrt(down**2 + across**2 + 1e-4)
        gradient = blur(residual) + 1e-3 * divergence(down / edges, across / edges)
        return 0.5 * np.sum(residual**2) + 1e-3 * edges.sum(), gradient.ravel()

    return Problem("Total-variation deblurring in [0, 1]", fun, seen.clip(0, 1).ravel(), between(0, 1, seen.size))


def emission_imaging():
    rng = np.random.default_rng(0)
    sources = 3000 * rng.random((128, 128)) * (rng.random((128, 128)) < 0.01)
    counts = rng.poisson(gaussian_filter(sources, 1.5, mode="wrap") + 1)

    def fun(v):
        rate = gaussian_filter(v.reshape(counts.shape), 1.5, mode="wrap") + 1
        return np.sum(rate - counts * np.log(rate)), gaussian_filter(1 - counts / rate, 1.5, mode="wrap").ravel()

    return Problem(
        "Poisson deconvolution, non-negative", fun, np.full(128**2, counts.mean()), between(0, np.inf, 128**2)
    )


def lennard_jones():
    def fun(v):
        atoms = v.reshape(-1, 3)
        squares = pdist(atoms, "sqeuclidean")
        sixth = squares**-3
        pull = squareform((24 * sixth - 48 * sixth**2) / squares)
        return 4 * np.sum(sixth**2 - sixth), (pull.sum(1)[:, None] * atoms - pull @ atoms).ravel()

    lattice = 1.1 * np.indices((5, 5, 5)).reshape(3, -1).T
    return Problem("Lennard-Jones cluster", fun, lattice.ravel() + np.random.default_rng(0).normal(0, 0.05, 375))


def optical_flow():
    first = gaussian_filter(picture(72, 96, 0, "flower.jpg"), 1)
    i, j = np.indices(first.shape)
    change = map_coordinates(first, [i + 0.6 * np.sin(j / 20), j + 0.8 * (i > 30)], mode="nearest") - first
    edges = np.stack(np.gradient(first), axis=2)

    def fun(x):
        flow = x.reshape(edges.shape)
        misfit, pull = np.sum(edges * flow, 2) - change, 0.3 * laplacian(flow, 2)
        root = np.hypot(misfit, 0.01)
        return root.sum() + 0.5 * np.sum(flow * pull), ((misfit / root)[..., None] * edges + pull).ravel()

    return Problem("Optical flow", fun, np.zeros(edges.size))


def demosaicking():
    truth = picture(60, 84, slice(None), "flower.jpg")
    known = np.eye(3)[np.sum(np.indices((60, 84)) % 2, axis=0)]  # Bayer's pattern

    def fun(x):
        u = x.reshape(truth.shape)
        grey = u.mean(2, keepdims=True)
        misfit, pull = known * (u - truth), laplacian(1e-3 * grey + 0.05 * (u - grey), 2)
        return 0.5 * np.sum(misfit**2 + u * pull), (misfit + pull).ravel()

    return Problem("Demosaicking in [0, 1]", fun, np.full(truth.size, 0.5), between(0, 1, truth.size))


def magnetic_resonance():
    rng, truth = np.random.default_rng(2), picture(90, 110, 2, "flower.jpg")
    lines = (rng.random(90) < 0.15 + np.exp(-((fftfreq(90) / 0.06) ** 2)))[:, None]
    seen = lines * fft2(truth + rng.normal(0, 0.01, truth.shape), norm="ortho")

    def fun(x):
        u = x.reshape(truth.shape)
        misfit, (total, slope) = lines * fft2(u, norm="ortho") - seen, variation(u, 1e-4)
        return 0.5 * np.sum(abs(misfit) ** 2) + 2e-3 * total, (ifft2(misfit, norm="ortho").real + 2e-3 * slope).ravel()

    return Problem("Undersampled MRI", fun, np.zeros(truth.size))


def shear_thickening():
    shape = (22, 26, 30)
    load = gaussian_filter(np.random.default_rng(2).normal(0.02, 1, shape), 2).ravel()

    def fun(x):
        parts = slopes(np.pad(x.reshape(shape), 1))
        strain = sum(part * part for part in parts)
        pull = slopes_adjoint(*(part * (0.1 + strain) for part in parts))[1:-1, 1:-1, 1:-1]
        return np.sum(0.05 * strain + 0.25 * strain**2) - load @ x, pull.ravel() - load

    return Problem("Nonlinear diffusion in a volume", fun, np.zeros(load.size))


def data_assimilation():
    """Weak-constraint 4D-Var, on the model of Lorenz (1996)."""
    rng, dt = np.random.default_rng(2), 0.01

    def advance(u):
        return u + dt * ((np.roll(u, -1, -1) - np.roll(u, 2, -1)) * np.roll(u, 1, -1) - u + 8)

    states = [rng.normal(2, 3, 40)]
    while len(states) < 320:
        states.append(advance(states[-1]))
    truth = np.array(states[200:])
    known, seen = rng.random(truth.shape) < 0.1, truth + rng.normal(0, 0.5, truth.shape)

    def fun(x):
        u = x.reshape(truth.shape)
        past, misfit, error = u[:-1], 4 * known * (u - seen), 400 * (u[1:] - advance(u[:-1]))
        carried, spread = error * np.roll(past, 1, 1), error * (np.roll(past, -1, 1) - np.roll(past, 2, 1))
        back = error + dt * (np.roll(carried, 1, 1) - np.roll(carried, -2, 1) + np.roll(spread, -1, 1) - error)
        gradient = misfit + np.pad(error, ((1, 0), (0, 0))) - np.pad(back, ((0, 1), (0, 0)))
        return np.sum(misfit**2) / 8 + np.sum(error**2) / 800, gradient.ravel()

    return Problem("Data assimilation", fun, np.full(truth.size, 2.0))


def elastica():
    """The angles along a heavy rod, clamped at one end and pushed at the other."""
    size = 701
    weight = 30 * np.linspace(1, 0, size) / size

    def fun(angles):
        bend, sine, cosine = size * np.diff(angles, prepend=1.2), np.sin(angles), np.cos(angles)
        energy = 0.5 * bend @ bend / size + weight @ sine + 5 * cosine.mean()
        return energy, weight * cosine - 5 * sine / size - np.diff(bend, append=0)

    return Problem("Bending of a rod", fun, np.full(size, 1.2))


WORKLOADS = [
    *(deblurring, emission_imaging, optical_flow, demosaicking, magnetic_resonance),
    *(lennard_jones, shear_thickening, data_assimilation, elastica),
]
