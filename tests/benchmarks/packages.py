"""Other packages' fits, with and without `replace_lbfgsb`."""

import time
import warnings
from contextlib import nullcontext
from functools import partial

import numpy as np
import statsmodels.api as sm
from own_time import speed
from race import table
from sklearn import datasets, gaussian_process, linear_model, metrics, neural_network, preprocessing
from sklearn.base import clone
from statsmodels.tsa.holtwinters import ExponentialSmoothing

from scipy_nesterov import replace_lbfgsb

SAME = 1e-3  # log-likelihoods that are closer than this count as equal


def monthly_series():
    co2 = sm.datasets.co2.load_pandas().data["co2"].resample("MS").mean().ffill()
    elnino = sm.datasets.elnino.load_pandas().data.iloc[:, 1:]
    return [co2.to_numpy()[-120:], elnino.to_numpy().ravel()[-120:]]


def other_series():
    macro = sm.datasets.macrodata.load_pandas().data
    sunspots = sm.datasets.sunspots.load_pandas().data["SUNACTIVITY"]
    nile = sm.datasets.nile.load_pandas().data["volume"]
    return [column.to_numpy(float) for column in (sunspots + 1, nile, macro["realgdp"], macro["unemp"], macro["cpi"])]


def sarimax_fits():
    def fit(y, **model):
        result = sm.tsa.SARIMAX(y, **model).fit(disp=False, cov_type="none")
        return result.mle_retvals["converged"], result.llf

    for y in other_series():
        for order in ((1, 1, 1), (2, 0, 0), (2, 1, 2), (3, 0, 1)):
            yield partial(fit, y, order=order, trend="c")
    for y in monthly_series():
        for order in ((0, 1, 1), (2, 1, 0)):
            yield partial(fit, y, order=order, seasonal_order=(1, 0, 0, 12))


def mixed_fits():
    def fit(*data):
        try:
            result = sm.MixedLM(*data).fit(method="lbfgs")
        except np.linalg.LinAlgError:  # it was asked about a singular covariance
            return False, np.nan
        return result.converged, result.llf

    rng = np.random.default_rng(0)
    for spreads in ([1], [0.1], [10], [1, 0.5], [3, 0.1], [1, 1, 0.3]):
        for count in (8, 12, 16, 20):
            groups = np.arange(count).repeat(10)
            x = sm.add_constant(rng.standard_normal((len(groups), 2)))
            z, effects = x[:, : len(spreads)], rng.standard_normal((count, len(spreads))) * spreads
            y = x @ [1, 2, -1] + np.sum(z * effects[groups], axis=1) + rng.standard_normal(len(groups))
            yield partial(fit, y, x, groups, z)


def holt_winters_fits():
    def fit(y, **model):
        result = ExponentialSmoothing(y, **model).fit()
        return result.mle_retvals.success, -len(y) / 2 * np.log(result.sse)

    for y in other_series():
        for model in ({}, {"trend": "add"}, {"trend": "add", "damped_trend": True}, {"trend": "mul"}):
            yield partial(fit, y, **model)
    for y in monthly_series():
        for trend in (None, "add"):
            for seasonal in ("add", "mul"):
                yield partial(fit, y, trend=trend, seasonal=seasonal, seasonal_periods=12)


def timed(fit, context):
    """What the fit returns, and its processor time."""
    with context, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        began = time.process_time()
        return fit(), time.process_time() - began


def statsmodels_table():
    rows = []
    for name, fits in (("SARIMAX", sarimax_fits), ("MixedLM", mixed_fits), ("Holt-Winters", holt_winters_fits)):
        runs = [[timed(fit, context) for context in (replace_lbfgsb(), nullcontext())] for fit in fits()]
        converged, likelihood, seconds = np.array([[(*out, spent) for out, spent in pair] for pair in runs]).T
        gains = np.nan_to_num(likelihood[0] - likelihood[1])
        rows.append(
            [
                name,
                len(runs),
                "{:.0f} / {:.0f}".format(*converged.sum(axis=1)),
                *(f"{np.sum(by > SAME)}, by up to {by.max():.2g}" if by.max() > SAME else 0 for by in (gains, -gains)),
                "{:.1f} / {:.1f}".format(*seconds.sum(axis=1)),
            ]
        )
    return table(["Model", "Fits", "Converged", "Log-likelihood higher", "Lower", "Seconds"], rows)


def logistic(x, y, **settings):
    def loss(model):
        return metrics.log_loss(y, model.predict_proba(x)) + np.sum(model.coef_**2) / (2 * len(y))

    return linear_model.LogisticRegression(**settings), x, y, loss


def scikit_learn_fits():
    """A name, an estimator, its data, and the loss that it minimises."""
    rng, scale = np.random.default_rng(0), preprocessing.scale
    cancer, digits = datasets.load_breast_cancer(return_X_y=True), datasets.load_digits(return_X_y=True)
    yield "Logistic, breast cancer, scaled", *logistic(scale(cancer[0]), cancer[1])
    yield "Logistic, breast cancer, raw", *logistic(*cancer, max_iter=10_000)
    yield "Logistic, digits, raw", *logistic(*digits, max_iter=10_000)
    x, y = datasets.make_classification(50_000, 200, n_informative=50, n_redundant=50, n_classes=4, random_state=0)
    yield "Logistic, 50,000 × 200, scaled", *logistic(scale(x), y, max_iter=10_000)
    x, y = x[:10_000] * np.logspace(-1, 0.5, 200), y[:10_000]
    yield "Logistic, 10,000 × 200, mixed units", *logistic(x, y, max_iter=10_000)

    visits = sm.datasets.randhie.load_pandas()
    x, y = visits.exog.to_numpy(), visits.endog.to_numpy()
    poisson = linear_model.PoissonRegressor(alpha=0, max_iter=1000)
    yield "Poisson, 20,190 × 9", poisson, x, y, lambda m, x=x, y=y: metrics.mean_poisson_deviance(y, m.predict(x))

    def huber(model):
        residuals, limit = abs(diabetes[1] - model.predict(diabetes[0])) / model.scale_, model.epsilon
        losses = np.where(residuals < limit, residuals**2, 2 * limit * residuals - limit**2)
        return model.scale_ * np.sum(1 + losses) + model.alpha * np.sum(model.coef_**2)

    diabetes = datasets.load_diabetes(return_X_y=True, scaled=False)
    yield "Huber, diabetes, raw", linear_model.HuberRegressor(max_iter=10_000), *diabetes, huber

    x = rng.uniform(-2, 2, (400, 4))
    y = np.sin(x @ [2, 1, 0.3, 0]) + 0.1 * rng.standard_normal(len(x))
    kernel = 1.0 * gaussian_process.kernels.RBF(np.ones(4)) + gaussian_process.kernels.WhiteKernel()
    process = gaussian_process.GaussianProcessRegressor(kernel)
    yield "Gaussian process, 400 × 4", process, x, y, lambda model: -model.log_marginal_likelihood_value_
    network = neural_network.MLPClassifier(solver="lbfgs", max_iter=1000, random_state=0)
    yield "MLP, digits", network, digits[0] / 16, digits[1], lambda model: model.loss_


def scikit_learn_table():
    def measured(estimator, x, y, loss, context):
        model, seconds = timed(partial(clone(estimator).fit, x, y), context)
        return seconds, loss(model)

    rows = []
    for name, *fit in scikit_learn_fits():
        runs = []
        while len(runs) < 5 and sum(ours[0] + theirs[0] for ours, theirs in runs) < 2:
            runs.append([measured(*fit, context) for context in (replace_lbfgsb(), nullcontext())])
        (seconds, loss), (peer_seconds, peer_loss) = np.min(runs, axis=0)
        rows.append([name, speed(seconds, peer_seconds), f"{loss:.6g} / {peer_loss:.6g}"])
    return table(["Fit", "Time, with / without = speed", "Final loss"], rows)


def packages(folder):
    return f"{statsmodels_table()}\n{scikit_learn_table()}"
