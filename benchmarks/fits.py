"""Time whole fits, warm, against peers that start from the same values.

    python benchmarks/fits.py

The models and data are those of first_call_jobs.py. A time is the least of several, in processor time on one
core. EM takes 10 iterations; other fits run to convergence, and ours then tests the maximum.
"""

import os
import warnings
from collections.abc import Callable, Iterator
from functools import partial

# These must be set before the libraries load.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import first_call_jobs as jobs
import numpy as np
from hmmlearn.hmm import GaussianHMM
from sklearn.mixture import GaussianMixture
from statsmodels.tsa.statespace.dynamic_factor import DynamicFactor
from statsmodels.tsa.statespace.sarimax import SARIMAX
from statsmodels.tsa.statespace.structural import UnobservedComponents
from timing import least_time

Fits = tuple[Callable, Callable]
ONCE = {"restarts": 0, "backend": "native", "threads": 1}
TEN = ONCE | {"iterations": 10, "tolerance": 0}


def hmm(features: int, rows: int = 2000) -> Fits:
    """The states overlap, lest EM end before its tenth iteration."""
    data, chain = (
        jobs.regimes(4, features, rows) + jobs.RNG.normal(0, 6, (rows, features)),
        jobs.sticky_chain(4),
    )
    values = {"mu": data[:40:10], "cov": np.tile(40 * np.eye(features), (4, 1, 1))}
    seen = {"size": features, "parents": ["S"], "cpd": "MultivariateNormal(mu[S], cov[S])"}

    def peer() -> None:
        model = GaussianHMM(4, "full", n_iter=10, tol=-np.inf, init_params="", implementation="scaling")
        model.startprob_, model.transmat_ = chain["initial"], chain["cpd"]
        model.means_, model.covars_ = values["mu"], values["cov"]
        model.fit(data)

    return partial(jobs.model(values, S=chain, Y=seen).fit, {"Y": data}, **TEN), peer


def mixture(count: int, rows: int = 2000) -> Fits:
    data, even = jobs.regimes(count, 1, rows) * 5, np.full(count, 1 / count)
    values = {"w": even, "mu": np.quantile(data, np.linspace(0.01, 0.99, count)), "sd": np.full(count, 2)}
    parts = ", ".join(f"Normal(mu[{k}], sd[{k}])" for k in range(count))
    start = {
        "weights_init": even,
        "means_init": values["mu"][:, None],
        "precisions_init": np.full(count, 0.25),
    }
    peer = GaussianMixture(
        count, covariance_type="spherical", max_iter=10, tol=0, init_params="random", **start
    )
    ours = jobs.model(values, Y={"cpd": f"Mixture(w, [{parts}])"})
    return partial(ours.fit, {"Y": data[:, 0]}, **TEN), partial(peer.fit, data)


def arma(order: int, rows: int = 500) -> Fits:
    data, start = jobs.arma_data(rows), [0.1 / order] * order + [0.1, 1]
    ours = partial(jobs.arma_model(order).fit, {"Y": np.append(np.nan, data)}, **ONCE)
    return ours, lambda: SARIMAX(data, order=(order, 0, 1)).fit(start, disp=False)


def factor(series: int) -> Fits:
    data, start = jobs.factor_data(series), [1.0] * 2 * series + [0.3]
    ours = partial(jobs.factor_model(series).fit, {"Y": data}, **ONCE)
    return ours, lambda: DynamicFactor(data, k_factors=1, factor_order=1).fit(start, disp=False)


def season(period: int) -> Fits:
    data = jobs.seasonal_data(period, 240)
    ours = partial(jobs.season_model(period).fit, {"Y": data}, **ONCE)
    return ours, lambda: UnobservedComponents(data, "llevel", seasonal=period).fit([1.0] * 3, disp=False)


def cases() -> Iterator[tuple[str, Fits]]:
    yield "HMM, 13 features, 2,000 rows", hmm(13)
    yield "HMM, 26 features, 2,000 rows", hmm(26)
    yield "HMM, 13 features, 20,000 rows", hmm(13, 20_000)
    yield "30 components, 2,000 rows", mixture(30)
    yield "30 components, 20,000 rows", mixture(30, 20_000)
    yield "ARMA(2, 1), 500 rows", arma(2)
    yield "ARMA(2, 1), 5,000 rows", arma(2, 5000)
    yield "Dynamic factor, 6 series", factor(6)
    yield "Trend and 12 seasons", season(12)


if __name__ == "__main__":
    warnings.showwarning = lambda *_: None
    print("| Fit | ms | The peer's | Speed-up |\n|---|--:|--:|--:|")
    for title, fits in cases():
        ours, peer = (least_time(fit, 3) for fit in fits)
        print(f"| {title} | {ours * 1e3:.0f} | {peer * 1e3:.0f} | {peer / ours:.1f}× |", flush=True)
