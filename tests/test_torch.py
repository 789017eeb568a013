import copy
import doctest
import io
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from scipy.optimize import Bounds, OptimizeWarning

import scipy_nesterov
from scipy_nesterov import bfgs, lagp, lmoq, lnaq, slagp

torch = pytest.importorskip("torch")
LMoQ = scipy_nesterov.torch.LMoQ


def closure_of(optimizer, loss, values=None):
    def closure():
        optimizer.zero_grad()
        value = loss()
        value.backward()
        if values is not None:
            values.append(value.item())
        return value

    return closure


def solve(params, loss, max_iter=500, **options):
    optimizer = LMoQ(params, max_iter=max_iter, **options)
    optimizer.step(closure_of(optimizer, loss))
    return optimizer


def network(dtype=torch.float64):
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(2, 8), torch.nn.Tanh(), torch.nn.Linear(8, 4)).to(dtype)


def misfit(net):
    x = torch.linspace(-2, 2, 60, dtype=net[0].weight.dtype).reshape(2, 30).T.cos()
    return lambda: (net(x) - (3 * x).sin().repeat(1, 2)).square().mean()


def train(net, optimizer, steps):
    for _ in range(steps):
        optimizer.step(closure_of(optimizer, misfit(net)))
    return flat(net)


def flat(net):
    return torch.cat([param.detach().flatten() for param in net.parameters()])


def variable(*values, dtype=torch.float64):
    return torch.tensor(values, dtype=dtype, requires_grad=True)


def rosenbrock(w):
    return (100 * (w[1:] - w[:-1] ** 2) ** 2 + (1 - w[:-1]) ** 2).sum()


def regression(rows=12, columns=8, dtype=torch.float64):
    torch.manual_seed(1)
    x = torch.randn(60, rows, dtype=dtype) @ (torch.eye(rows) + 0.3 * torch.randn(rows, rows)).to(dtype)
    return x, torch.randn(60, columns, dtype=dtype), torch.ones(rows, columns, dtype=dtype, requires_grad=True)


def saved_and_loaded(state):
    torch.save(state, file := io.BytesIO())
    file.seek(0)
    return torch.load(file, weights_only=True)


def test_docstring():
    assert doctest.testmod(scipy_nesterov.torch.optimizer) == (0, 5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex64, torch.complex128])
def test_leaves_the_parameters_and_gradients_at_the_answer(dtype):
    x, y, w = regression(dtype=dtype)
    address, loss = w.data_ptr(), lambda: (x @ w - y).abs().square().sum()
    result = solve([w], loss).result
    assert result.success
    assert (w.dtype, w.data_ptr(), loss().item()) == (dtype, address, result.fun)
    assert torch.equal(w.grad, *torch.autograd.grad(loss(), w))
    torch.testing.assert_close(w.detach(), torch.linalg.lstsq(x, y).solution, atol=5e-3, rtol=0)


def test_mixed_precisions_layouts_and_groups():
    kernel = torch.zeros(2, 3, 2, 2).to(memory_format=torch.channels_last).requires_grad_()
    double, z, half = variable(0.0), variable(0j, dtype=torch.complex64), variable(0.0, dtype=torch.bfloat16)
    scalar, empty, target = torch.tensor(0.0, requires_grad=True), variable(), torch.arange(24.0).view(2, 3, 2, 2)

    def loss():
        parts = kernel - target, double - 0.1, z.conj() - 1j, half.float() - 2, scalar - 3, empty
        return sum(part.abs().square().sum() for part in parts)

    solve([{"params": [kernel, double]}, {"params": [z, half, scalar, empty], "lr": 0.1}], loss)
    assert kernel.is_contiguous(memory_format=torch.channels_last)
    for param, expected in (kernel, target), (double, 0.1), (z, -1j), (half, 2), (scalar, 3):
        assert (param - expected).abs().max() < 1e-3


def test_a_script_for_lbfgs_runs_unchanged():
    w, values = variable(-1.2, 1.0), []
    optimizer = LMoQ([w], 0.5, 5, 50, 1e-7, 1.0 * np.finfo(float).eps, 50, "strong_wolfe")
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    first = optimizer.step(closure_of(optimizer, lambda: rosenbrock(w), values))
    scheduler.step()
    assert isinstance(optimizer, torch.optim.Optimizer)
    assert first.item() == values[0] == pytest.approx(24.2)
    assert (optimizer.result.nit, optimizer.result.nfev, optimizer.result.status) == (5, len(values), 1)
    optimizer.param_groups[0]["max_iter"] = 3
    with torch.no_grad():
        optimizer.step(closure_of(optimizer, lambda: rosenbrock(w), values))
    counts = {"n_iter": 8, "func_evals": len(values)}
    assert optimizer.state[optimizer._params[0]] == saved_and_loaded(optimizer.state_dict())["state"][0] == counts


def test_options_and_shapes_reach_the_method():
    def spy(fun, x0, shapes, **options):
        seen.update(options, shapes=shapes, dtype=x0.dtype)
        return lmoq(fun, x0, shapes=shapes, **options)

    seen, net = {}, network(torch.float32)
    result = solve(net.parameters(), misfit(net), method=spy, maxiter=2, history_size=7, gtol=1e-3, history=True).result
    assert seen["shapes"] == [(8, 2), (8,), (4, 8), (4,)]
    assert (seen["dtype"], seen["maxcor"], seen["gtol"], result.nit) == (np.float32, 7, 1e-3, 2)
    assert "history" in result
    with pytest.warns(OptimizeWarning, match="Did you mean `maxtime`"):
        solve(net.parameters(), misfit(net), max_iter=1, max_time=1)


@pytest.mark.parametrize("method", [lmoq, lnaq, bfgs, lagp])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_short_steps_follow_the_path_of_a_long_one(method, dtype):
    one, many = network(dtype), network(dtype)
    long = train(one, LMoQ(one.parameters(), max_iter=24, method=method, history_size=10), 1)
    assert torch.equal(long, train(many, LMoQ(many.parameters(), max_iter=2, method=method, history_size=10), 12))


def test_a_step_after_convergence_costs_one_call():
    w = variable(-1.2, 1.0)
    optimizer, answer = solve([w], lambda: rosenbrock(w)), w.clone()
    optimizer.step(closure_of(optimizer, lambda: rosenbrock(w)))
    assert (optimizer.result.success, optimizer.result.nfev) == (True, 1)
    assert torch.equal(w, answer)


@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"max_eval": 1}, {"tolerance_change": 1e9}, {"maxfun": 40}])
def test_limits_apply_to_each_step_and_never_block_the_next(limit):
    w = variable(-1.2, 1.0)
    optimizer = LMoQ([w], **{"max_iter": 100} | limit)
    for _ in range(60):
        optimizer.step(closure_of(optimizer, lambda: rosenbrock(w), values := []))
        assert len(values) <= 40 if "maxfun" in limit else optimizer.result.nit <= 1
    assert rosenbrock(w) < 1e-10


@pytest.mark.parametrize("change", ["loss", "parameters", "bounds", "dtype"])
def test_a_change_between_steps_keeps_the_curvature(change):
    x, y, w = regression(columns=2)

    def loss():
        return (x.to(w.dtype) @ w - y.to(w.dtype)).square().sum()

    optimizer = solve([w], loss)
    if change == "bounds":
        optimizer.param_groups[0]["bounds"] = (-100, 100)
    if change == "loss":
        y += 1
    else:
        w.data = (w.data + 1).to(torch.float32 if change == "dtype" else w.dtype)
    start, before, w.grad = w.data.clone(), loss().item(), None
    optimizer.param_groups[0]["max_iter"] = 8
    assert optimizer.step(closure_of(optimizer, loss)).item() == before
    assert optimizer.result.nit <= 8
    least = (x @ torch.linalg.lstsq(x, y).solution - y).square().sum()
    warm, w.data = loss() - least, start
    assert warm < (solve([w], loss, max_iter=8).result.fun - least) / 10


def test_a_new_bound_does_not_stretch_the_budget():
    net = network()
    train(net, optimizer := LMoQ(net.parameters(), max_iter=5), 2)
    optimizer.param_groups[0]["bounds"] = (-100, 100)
    train(net, optimizer, 1)
    assert optimizer.result.nit == 5


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("route", ["state_dict", "deepcopy", "pickle"])
def test_a_copy_goes_on_exactly(route, dtype):
    net = network(dtype)
    options = {"method": lnaq, "momentum": 0.5}
    train(net, optimizer := LMoQ(net.parameters(), max_iter=9, bounds=Bounds(-1, np.float64(2)), **options), 2)
    if route == "state_dict":
        twin = copy.deepcopy(net)
        (other := LMoQ(twin.parameters(), **options)).load_state_dict(saved_and_loaded(optimizer.state_dict()))
    elif route == "deepcopy":
        twin, other = copy.deepcopy((net, optimizer))
    else:
        torch.save((net, optimizer), file := io.BytesIO())
        twin, other = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert torch.equal(train(net, optimizer, 2), train(twin, other, 2))


def test_state_from_other_releases_and_from_lbfgs():
    net = network()
    train(net, optimizer := LMoQ(net.parameters(), bounds=(-1, 1)), 1)
    state, before = optimizer.state_dict(), optimizer.result.fun
    state["state"]["run"]["solver"]["revision"] = -1
    optimizer.load_state_dict(state)
    train(net, optimizer, 1)
    assert optimizer.result.fun < before
    state["state"]["run"]["format"] += 1
    with pytest.raises(ValueError, match="Upgrade scipy_nesterov"):
        optimizer.load_state_dict(state)

    train(net, rival := torch.optim.LBFGS(net.parameters(), max_iter=3, max_eval=50), 1)
    optimizer.load_state_dict(saved_and_loaded(rival.state_dict()))
    assert train(net, optimizer, 1).abs().max() <= 1
    assert optimizer.result.nit == 3


@pytest.mark.parametrize("method", [lmoq, bfgs, lagp])
def test_saving_before_every_step_changes_nothing_up_to_the_verdict(method):
    def answer(saves):
        w = variable(3.0, -1.0, 0.0)
        optimizer = LMoQ([w], max_iter=7, method=method)
        for _ in range(100):
            if saves:
                optimizer.load_state_dict(saved_and_loaded(optimizer.state_dict()))
            optimizer.step(closure_of(optimizer, lambda: (w[:2].cosh() * torch.tensor([1, 5])).sum()))
            if optimizer.result.success:
                return w.tolist(), saved_and_loaded(optimizer.state_dict())["state"][0]
        pytest.fail("no convergence")

    assert answer(saves=True) == answer(saves=False)


def test_clearing_the_state_starts_afresh():
    net = network()
    train(net, optimizer := LMoQ(net.parameters(), max_iter=5), 1)
    optimizer.state.clear()
    twin = copy.deepcopy(net)
    assert torch.equal(train(net, optimizer, 1), train(twin, LMoQ(twin.parameters(), max_iter=5), 1))


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt, StopIteration])
@pytest.mark.parametrize("calls", [0, 1, 12])
def test_an_exception_leaves_the_lowest_point(error, calls):
    def failing():
        if len(values) == calls:
            raise error
        return rosenbrock(w)

    w, values = variable(-1.2, 1.0), []
    optimizer = solve([w], lambda: rosenbrock(w), max_iter=3)
    before = rosenbrock(w).item()
    optimizer.param_groups[0]["max_iter"] = 100
    with pytest.raises(error):
        optimizer.step(closure_of(optimizer, failing, values))
    assert rosenbrock(w).item() == min(values, default=before)
    optimizer.step(closure_of(optimizer, lambda: rosenbrock(w)))
    assert optimizer.result.success and rosenbrock(w) < 1e-10


def test_frozen_unused_and_added_parameters():
    net, unused = network(), variable(1.0, 2.0)
    net[0].requires_grad_(False)
    frozen, head = flat(net[0]), flat(net[2])
    optimizer = solve([*net[0].parameters(), net[2].bias, unused], misfit(net))
    assert optimizer.result.success and len(optimizer.result.x) == 6
    optimizer.add_param_group({"params": net[2].weight})
    train(net, optimizer, 1)
    assert torch.equal(flat(net[0]), frozen) and (flat(net[2]) != head).all()
    net[0].requires_grad_(True)
    train(net, optimizer, 1)
    assert (flat(net[0]) != frozen).all()
    assert unused.tolist() == [1, 2] and unused.grad is None


@pytest.mark.parametrize("max_iter", [3, 300])
def test_entries_frozen_by_a_mask_on_the_gradient_stay(max_iter):
    x, y, w = regression()
    mask = torch.ones_like(w).tril().bool()
    w.register_hook(lambda gradient: gradient * mask)
    optimizer = LMoQ([w], max_iter=max_iter)
    for _ in range(max(90 // max_iter, 1)):
        optimizer.step(closure_of(optimizer, lambda: (x @ w - y).square().sum()))
    assert optimizer.result.success and (w[~mask] == 1).all()
    assert np.array_equal(optimizer.result.x, w.detach().flatten())
    fixed = torch.where(mask, -torch.inf, 1), torch.where(mask, torch.inf, 1)
    bounded = solve([w], lambda: (x @ w - y).square().sum(), bounds=fixed, gtol=1e-8).result
    assert optimizer.result.fun == pytest.approx(bounded.fun, rel=1e-6)


def test_a_pinned_entry_is_released_when_it_gains_a_gradient():
    def path(*budgets):
        def loss():
            points.append(w.tolist())
            return (w[0] - 3) ** 2 + ((w[0] - 2).relu() * (0.5 - w[1]).relu()) ** 2

        # The preconditioner moves w[1], which has a gradient only near 0, and once w[0] is past 2.
        w, points, statuses = variable(0.0, 0.0), [], []
        optimizer = LMoQ([w], preconditioner=np.array([[1, 0.9], [0.9, 1]]))
        for maxfun in budgets:
            optimizer.options["maxfun"] = maxfun
            optimizer.step(closure_of(optimizer, loss))
            statuses.append(optimizer.result.status)
        return points, statuses, optimizer.result.fun

    points, statuses, f = path(100)
    assert statuses == [0] and f < 1e-10
    release = next(k for k, (a, b) in enumerate(points) if a > 2 and b == 0)
    assert points[release + 1] == points[release - 1] == [1, 0]  # the solver starts again, from its best point
    assert points[release + 2] == pytest.approx([3, 0.9 * (3 - 1)])
    assert path(release + 1, 100) == (points, [1, 0], f)


def test_a_zero_gradient_at_a_saddle_does_not_hold_a_variable():
    w = variable(1.0, 0.0)
    assert solve([w], lambda: w[0] ** 2 + (w[1] ** 2 - 1) ** 2).result.fun < 1e-8


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_bounds_for_each_group(dtype):
    def loss():
        assert a.max().item() <= 0.1 and (b >= floor).all()
        return (a - 5).square().sum() + (b + 5).square().sum() + (c - 5).square().sum()

    a, c, floor = variable(3.0, -3.0, dtype=dtype), variable(0.0, dtype=dtype), torch.tensor([-1.0, -9.0])
    b = torch.zeros(3, 2, dtype=dtype, requires_grad=True)
    groups = [{"params": a}, {"params": b, "bounds": (floor, None)}, {"params": c, "bounds": None}]
    assert solve(groups, loss, bounds=(None, 0.1)).result.success
    assert torch.cat([a, b[2], c]).tolist() == pytest.approx([0.1, 0.1, -1, -5, 5], abs=1e-2)


def test_a_closure_that_clamps_reaches_the_bounded_minimum():
    def loss():
        w.data.clamp_(-0.1, 0.1)
        return (x @ w - y).square().sum()

    x, y, w = regression()
    optimizer = LMoQ([w])
    for _ in range(8):
        optimizer.step(closure_of(optimizer, loss))
    reached = loss().item()
    assert reached == pytest.approx(solve([w], loss, bounds=(-0.1, 0.1)).result.fun, rel=1e-6)


@pytest.mark.parametrize("style", ["no zero_grad", "float", "by hand", "in place"])
def test_closures_as_people_write_them(style):
    def closure():
        loss = (w - 2).square().sum()
        if style == "by hand":
            w.grad = 2 * (w - 2)
        elif style == "in place":
            w.grad.copy_(2 * (w.detach() - 2))
        else:
            loss.backward()
        return loss.item() if style == "float" else loss

    w = variable(0.0, 5.0).requires_grad_(style != "by hand")
    w.grad = torch.ones_like(w)
    (optimizer := LMoQ([w])).step(closure)
    assert optimizer.result.success and w.tolist() == pytest.approx([2, 2])


def test_sparse_gradients():
    table = torch.nn.Embedding.from_pretrained(torch.zeros(5, 2), freeze=False, sparse=True)
    solve(table.parameters(), lambda: (table(torch.tensor([1, 3])) - 1).square().sum())
    assert table.weight[:, 0].tolist() == pytest.approx([0, 1, 0, 1, 0], abs=1e-4)


def test_a_callback_finds_the_module_at_the_iterate():
    def callback(intermediate_result):
        seen.append(rosenbrock(w).item() == intermediate_result.fun)
        if len(seen) == 30:
            raise StopIteration

    w, seen, points = variable(-1.2, 1.0), [], []
    assert solve([w], lambda: rosenbrock(w), callback=callback).result.status == 99
    assert seen == [True] * 30
    w = variable(-1.2, 1.0)
    solve([w], lambda: rosenbrock(w), callback=lambda x: points.append(x.tolist() == w.tolist()))
    assert points and all(points)


def test_a_loss_that_is_not_finite_moves_nothing():
    w = variable(-1.0)
    optimizer = solve([w], lambda: w.log().square().sum())
    assert (optimizer.result.status, w.item()) == (3, -1)
    optimizer.load_state_dict(saved_and_loaded(optimizer.state_dict()))
    w.data.fill_(30)
    optimizer.step(closure_of(optimizer, lambda: w.log().square().sum()))
    assert w.item() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": slagp}, "other than `slagp`"),
        ({"method": "L-BFGS-B"}, "must be a method"),
        ({"constraints": [{}]}, "only `bounds`"),
        ({"checkpoint": "run.npz"}, "state_dict"),
        ({"line_search_fn": "armijo"}, "line_search_fn"),
        ({"max_iter": -1}, "max_iter"),
        ({"history_size": 0}, "history_size"),
        ({"maxfun": 0}, "maxfun"),
        ({"bounds": 1}, r"\(lower, upper\)"),
        ({"bounds": (1, 0)}, "upper bound is less"),
        ({"bounds": ([0, 0, 0], None)}, "do not broadcast"),
        ({"bounds": [(0, 1), (2, 3)]}, "SciPy's pairs"),
    ],
)
def test_bad_arguments_are_refused_at_once(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        LMoQ([variable(0.0, 0.0)], **options)


def test_bad_groups_and_closures():
    optimizer = LMoQ([w := variable(1.0, 2.0)])
    for group, message in ({"max_iter": 3}, "only the first"), ({"bounds": (0, 1)}, "real parameters"):
        with pytest.raises(ValueError, match=message):
            optimizer.add_param_group({"params": variable(0j, dtype=torch.complex64)} | group)
    assert len(optimizer.param_groups) == 1
    for closure, message in (None, "needs a closure"), (w.sum, "backward"), (lambda: None, "one real"), (w.exp, "one"):
        with pytest.raises((TypeError, ValueError), match=message):
            optimizer.step(closure)
    assert w.tolist() == [1, 2]


class Remote(torch.Tensor):
    """Data that claims to be on another device, so that NumPy cannot read it."""

    def __new__(cls, held):
        remote = cls._make_wrapper_subclass(cls, held.shape, held.stride(), dtype=held.dtype, device="meta")
        remote.held = held
        return remote

    @classmethod
    def __torch_dispatch__(cls, *_):
        return NotImplemented


class Accelerator(torch.utils._python_dispatch.TorchDispatchMode):
    """Simulates a device: an operation may not mix it with the host, and what crosses between them is counted."""

    def __init__(self):
        super().__init__()
        self.transfers = Counter()

    def __torch_dispatch__(self, operation, types, args, kwargs=None):
        trees, kwargs = torch.utils._pytree, dict(kwargs or {})
        tensors = [leaf for leaf in trees.tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        source = any(isinstance(tensor, Remote) for tensor in tensors)
        assert not source or all(isinstance(tensor, Remote) or not tensor.ndim for tensor in tensors), operation
        target = kwargs.pop("device").type == "meta" if kwargs.get("device") else source
        out = operation(*trees.tree_map_only(Remote, lambda tensor: tensor.held, args), **kwargs)
        if tensors and (source != target or (source and isinstance(out, float))):
            self.transfers["down" if source else "up"] += 1
        return trees.tree_map_only(torch.Tensor, Remote, out) if target else out


def test_a_simulated_device_gets_one_transfer_each_way_a_call():
    def fit(device):
        w, b, target = (torch.ones(shape).to(device) for shape in ((3, 2), (2,), (3, 2)))
        groups = [{"params": w.requires_grad_(), "bounds": (-target, None)}, {"params": b.requires_grad_()}]
        optimizer = LMoQ(groups)

        def closure():
            counts.append(accelerator.transfers.copy())
            loss = ((w + 2 * target) * (w + b)).square().sum() + (b - 3).square().sum()
            loss.backward()
            return loss

        optimizer.step(closure)
        assert w.device.type == w.grad.device.type == device
        return optimizer.result

    counts = []
    with Accelerator() as accelerator:
        remote = fit("meta")
    assert len(counts) == remote.nfev > 5
    assert all(later - earlier == {"up": 1, "down": 1} for earlier, later in pairwise(counts[1:]))
    assert np.array_equal(remote.x, fit("cpu").x)
