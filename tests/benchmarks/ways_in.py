"""Whole default runs through each interface, on a small and a large problem, beside what a user would call instead."""

import timeit
from functools import partial

import dask.array as da
import jax
import numpy as np
import torch
from own_time import speed
from race import resolution, table
from scipy.optimize import LinearConstraint, fmin_l_bfgs_b, minimize

import scipy_nesterov
from scipy_nesterov import lmoq, minimize_many, replace_lbfgsb
from scipy_nesterov.distributed import sharded

PEER = "L-BFGS-B"


class Regression:
    """Poisson regression on features of sizes 1 to 30."""

    def __init__(self, rows, features):
        rng, sizes = np.random.default_rng(0), np.geomspace(1, 30, features)
        design = rng.standard_normal((rows, features)) * sizes
        self.data = design, 1.0 * rng.poisson(np.exp(design @ (rng.standard_normal(features) / sizes / features**0.5)))
        self.x0, self.name = np.zeros(features), f"regression, {rows:,} × {features}"

    @staticmethod
    def value(w, design, counts, xp=np):
        return (xp.exp(design @ w) - counts * (design @ w)).sum()

    @staticmethod
    def both(w, design, counts):
        rates = np.exp(logs := design @ w)
        return (rates - counts * logs).sum(), (rates - counts) @ design


class Intensity:
    """A smooth logarithm of an intensity, from counts on a grid."""

    def __init__(self, side):
        u, v = np.indices((side, side)) / side
        self.data = (1.0 * np.random.default_rng(0).poisson(np.exp(np.sin(7 * u) * np.cos(4 * v + u))),)
        self.x0, self.name = np.zeros((side, side)), f"field, {side} × {side}"

    @staticmethod
    def value(x, counts, xp=np):
        x = x.reshape(counts.shape)
        return (xp.exp(x) - counts * x).sum() + 50 * (((x[1:] - x[:-1]) ** 2).sum() + ((x.T[1:] - x.T[:-1]) ** 2).sum())

    def both(self, x, counts):
        field = x.reshape(counts.shape)
        bends = (np.diff(np.diff(field, axis=axis), axis=axis, prepend=0, append=0) for axis in (0, 1))
        return self.value(x, counts), (np.exp(field) - counts - 100 * sum(bends)).reshape(x.shape)


def by_minimize(p, method=lmoq):
    return minimize(p.both, p.x0.ravel(), p.data, method, jac=True).x


def directly(p):
    return lmoq(p.both, p.x0, p.data, jac=True).x


def by_fmin(p):
    return fmin_l_bfgs_b(p.both, p.x0.ravel(), args=p.data)[0]


def without_gradient(p, method=lmoq):
    return minimize(p.value, p.x0.ravel(), p.data, method, options={"maxfun": 10**6}).x


def constrained(p, method=lmoq):
    total = LinearConstraint(np.ones(p.x0.size), 0, 0)
    return minimize(p.both, p.x0.ravel(), p.data, method, jac=True, constraints=total).x


def in_torch(p, optimizer_type=scipy_nesterov.torch.LMoQ):
    x, data = torch.tensor(p.x0, requires_grad=True), list(map(torch.from_numpy, p.data))
    optimizer = optimizer_type([x], max_iter=10_000, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        (loss := p.value(x, *data, torch)).backward()
        return loss

    optimizer.step(closure)
    return x.detach().numpy()


def in_jax(p):
    return np.asarray(scipy_nesterov.jax.minimize(partial(p.value, xp=jax.numpy), p.x0, p.data).x)


def jax_by_hand(p):
    compiled = jax.jit(jax.value_and_grad(partial(p.value, xp=jax.numpy)))
    return minimize(compiled, p.x0.ravel(), jax.device_put(p.data), PEER, jac=True).x


def on_dask(p, method=lmoq):
    blocks = (da.from_array(part, chunks=(len(part) // 4, *part.shape[1:])).persist() for part in p.data)
    return minimize(sharded(p.both, *blocks), p.x0, method=method, jac=True).x


def starts(p):
    return np.random.default_rng(0).normal(0, 0.01, (50, p.x0.size))


def together(p):
    def rows(w, which):
        design, counts = p.data
        rates = np.exp(logs := w @ design.T)
        return rates.sum(1) - logs @ counts, (rates - counts) @ design

    return minimize_many(rows, starts(p), jac=True).x[0]


def in_a_loop(p):
    return [minimize(p.both, x0, p.data, PEER, jac=True).x for x0 in starts(p)][0]  # noqa: RUF015


def ways_in(folder):
    small, tall, field, plot = Regression(200, 5), Regression(20_000, 60), Intensity(200), Intensity(16)
    torch.set_num_threads(1)
    races = [
        ("`minimize`", by_minimize, PEER, partial(by_minimize, method=PEER), small, field),
        ("A direct call", directly, "`fmin_l_bfgs_b`", by_fmin, small, field),
        ("The switch", replace_lbfgsb()(by_fmin), "`fmin_l_bfgs_b`", by_fmin, small, field),
        ("No gradient", without_gradient, PEER, partial(without_gradient, method=PEER), small, plot),
        ("Constraints", constrained, "SLSQP", partial(constrained, method="SLSQP"), small, Intensity(30)),
        ("PyTorch", in_torch, "`LBFGS`", partial(in_torch, optimizer_type=torch.optim.LBFGS), small, field),
        ("JAX", in_jax, f"{PEER} and `jit`", jax_by_hand, small, field),
        ("`minimize_many`, 50 starts", together, f"a loop of {PEER}", in_a_loop, small, Regression(5000, 30)),
        ("Dask", on_dask, PEER, partial(on_dask, method=PEER), small, tall),
    ]
    rows = []
    for way, ours, rival, theirs, *problems in races:
        for p in problems:
            with jax.enable_x64(), np.errstate(all="ignore"):
                f0, f, peer_f = (p.value(x.ravel(), *p.data) for x in (p.x0, ours(p), theirs(p)))
                seconds = np.min(
                    [[timeit.timeit(partial(run, p), number=1) for run in (ours, theirs)] for _ in "123"], 0
                )
            rows.append([way, rival, p.name, speed(*seconds), f"{(peer_f - f) / resolution(f0, min(f, peer_f)):.0e}"])
    return table(["Way in", "Rival", "Problem", "Time, ours / rival's = speed", "Rival's excess"], rows)
