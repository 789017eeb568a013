"""Networks in PyTorch against `torch.optim.LBFGS`, and models in JAX against `optax.lbfgs`."""

import contextlib
import itertools
import math
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from race import Spent, table
from sklearn.datasets import load_digits

import scipy_nesterov

STEPS = 50  # of 20 iterations each
ITERATIONS = 500  # of optax.lbfgs


def network(dtype, *widths, activation=torch.nn.Tanh):
    layers = [layer for pair in itertools.pairwise(widths) for layer in (torch.nn.Linear(*pair), activation())]
    return torch.nn.Sequential(*layers[:-1]).to(dtype)


def derivative(u, x):
    return torch.autograd.grad(u.sum(), x, create_graph=True)[0]


def burgers(dtype):
    """u_t + u u_x = (0.01 / π) u_xx, with u = −sin πx at t = 0, and 0 at x = ±1."""
    net = network(dtype, 2, 20, 20, 20, 20, 1)
    inside = (torch.rand(1000, 2) * torch.tensor([2, 1]) - torch.tensor([1, 0])).to(dtype).requires_grad_()
    s = torch.linspace(0, 1, 50, dtype=dtype)
    edge = torch.cat([torch.stack(side, 1) for side in ((2 * s - 1, 0 * s), (0 * s - 1, s), (0 * s + 1, s))])
    given = -torch.sin(math.pi * edge[:, :1])

    def loss():
        u = net(inside)[:, 0]
        u_x, u_t = derivative(u, inside).T
        residual = u_t + u * u_x - 0.01 / math.pi * derivative(u_x, inside)[:, 0]
        return residual.square().mean() + (net(edge) - given).square().mean()

    return net, loss


def poisson(dtype):
    """−u″ = 9π² sin 3πx, with u = 0 at x = 0 and 1."""
    net = network(dtype, 1, 32, 32, 32, 1)
    x, ends = torch.linspace(0, 1, 256, dtype=dtype)[:, None].requires_grad_(), torch.tensor([[0], [1]], dtype=dtype)
    source = 9 * math.pi**2 * torch.sin(3 * math.pi * x.detach())
    return (
        net,
        lambda: (derivative(derivative(net(x), x), x) + source).square().mean() + 100 * net(ends).square().mean(),
    )


def friedman(dtype, activation=torch.nn.Tanh):
    """The first function of Friedman (1991), without noise."""
    net, x = network(dtype, 5, 64, 64, 1, activation=activation), torch.rand(1000, 5).to(dtype)
    a, b, c, d, e = x.T
    y = 10 * torch.sin(math.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e
    x, y = 2 * x - 1, ((y - y.mean()) / y.std())[:, None]
    return net, lambda: torch.nn.functional.mse_loss(net(x), y)


def ripple(dtype):
    """sin 3x · cos 2y + xy."""
    net, x = network(dtype, 2, 32, 32, 1, activation=torch.nn.SiLU), (4 * torch.rand(1000, 2) - 2).to(dtype)
    y = (torch.sin(3 * x[:, 0]) * torch.cos(2 * x[:, 1]) + x[:, 0] * x[:, 1])[:, None]
    return net, lambda: torch.nn.functional.mse_loss(net(x), y)


NETWORKS = {
    "Physics-informed: Burgers": burgers,
    "Physics-informed: Poisson": poisson,
    "Regression: tanh": friedman,
    "Regression: SiLU": ripple,
    "Regression: ReLU": lambda dtype: friedman(dtype, torch.nn.ReLU),
}


def train(optimizer_type, problem, dtype, goal=-math.inf, seed=0):
    """The lowest loss, and the calls and seconds up to it, from the same script for either optimizer."""
    torch.manual_seed(seed)
    net, loss = problem(dtype)
    optimizer, rows = optimizer_type(net.parameters(), line_search_fn="strong_wolfe"), []

    def closure():
        optimizer.zero_grad()
        value = loss()
        value.backward()
        rows.append((value.item(), len(rows) + 1, time.perf_counter() - began))
        if value <= goal:
            raise Spent
        return value

    began = time.perf_counter()
    with contextlib.suppress(Spent):
        for _ in range(STEPS):
            optimizer.step(closure)
    return min(rows)


def softmax(dtype):
    """Multinomial regression on the 8 × 8 digits, with a small ridge."""
    pixels, labels = load_digits(return_X_y=True)
    pixels = jnp.asarray(pixels / 16, dtype)

    def loss(p):
        misfit = optax.softmax_cross_entropy_with_integer_labels(pixels @ p["w"] + p["b"], labels)
        return misfit.mean() + 1e-4 * jnp.sum(p["w"] ** 2)

    return loss, {"w": jnp.zeros((64, 10), dtype), "b": jnp.zeros(10, dtype)}


def perceptron(dtype):
    """Two hidden layers of 32, fitted to sin 3x · cos 2y."""
    rng = np.random.default_rng(0)
    inputs = jnp.asarray(rng.uniform(-2, 2, (1000, 2)), dtype)
    targets = jnp.sin(3 * inputs[:, :1]) * jnp.cos(2 * inputs[:, 1:])

    def loss(layers):
        h = inputs
        for w, b in layers[:-1]:
            h = jnp.tanh(h @ w + b)
        return jnp.mean((h @ layers[-1][0] + layers[-1][1] - targets) ** 2)

    shapes = itertools.pairwise((2, 32, 32, 1))
    return loss, [(jnp.asarray(rng.normal(0, p**-0.5, (p, q)), dtype), jnp.zeros(q, dtype)) for p, q in shapes]


MODELS = {"Softmax regression": softmax, "Perceptron": perceptron}


def optax_descent(loss, params):
    """The loss, the calls and the seconds after each iteration. The line search's last gradient is reused."""
    solver, from_state = optax.lbfgs(), optax.value_and_grad_from_state(loss)

    @jax.jit
    def step(params, state):
        value, gradient = from_state(params, state=state)
        updates, state = solver.update(gradient, state, params, value=value, grad=gradient, value_fn=loss)
        return optax.apply_updates(params, updates), state

    rows, calls, began = [], 1, time.perf_counter()
    state = jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), solver.init(params))  # weak types would compile twice
    for _ in range(ITERATIONS):
        params, state = step(params, state)
        calls += int(state[-1].info.num_linesearch_steps)
        rows.append((float(state[-1].value), calls, time.perf_counter() - began))
    return rows


def our_descent(loss, params, goal):
    def callback(intermediate_result):
        rows.append((intermediate_result.fun, intermediate_result.nfev, time.perf_counter() - began))
        if intermediate_result.fun <= goal:
            raise StopIteration

    rows, began = [], time.perf_counter()
    scipy_nesterov.jax.minimize(loss, params, callback=callback)
    return min(rows)


def compared(goal, ours, theirs):
    """Each is a loss, with the calls and the seconds that it took."""
    if ours[0] > goal:
        return [f"{goal:.1e}", f"not reached: {ours[0]:.1e}", ""]
    calls, seconds = (f"**{ours[k] / theirs[k]:.2f}**" for k in (1, 2))
    return [f"{goal:.1e}", f"{ours[1]} / {theirs[1]} = {calls}", f"{ours[2]:.2f} / {theirs[2]:.2f} = {seconds}"]


def torch_rows(seed=0):
    for (name, problem), dtype in itertools.product(NETWORKS.items(), ("float32", "float64")):
        theirs = train(torch.optim.LBFGS, problem, getattr(torch, dtype), seed=seed)
        ours = train(scipy_nesterov.torch.LMoQ, problem, getattr(torch, dtype), theirs[0], seed)
        yield [name, dtype, *compared(theirs[0], ours, theirs)]


def jax_rows():
    for (name, model), dtype in itertools.product(MODELS.items(), ("float32", "float64")):
        with jax.enable_x64(dtype == "float64"):
            loss, params = model(dtype)
            rows = optax_descent(loss, params)
            goal = min(rows)[0] * (1 + 1e-4)
            theirs = next(row for row in rows if row[0] <= goal)
            yield [name, dtype, *compared(goal, our_descent(loss, params, goal), theirs)]


def frameworks(folder):
    torch.set_num_threads(1)
    columns = ["Precision", "Loss", "Calls, ours / theirs", "Seconds, ours / theirs"]
    networks = table(["Network, against `torch.optim.LBFGS`", *columns], torch_rows())
    return networks + "\n" + table(["Model, against `optax.lbfgs`", *columns], jax_rows())
