"""The scripts that first_calls.py times: `python first_call_jobs.py JOB SIZE [peer]` runs one.

Each makes its data with NumPy alone, imports its library as a user's script would, and returns one number by
which its answer can be compared: a log-likelihood, or a posterior mean.
"""

import os
import sys
import tempfile
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

RNG = np.random.default_rng(0)
Script = Callable[[int], float]


def model(parameters: dict[str, Any], **nodes: Any) -> Any:
    import symbcpd as sc

    return sc.Model.from_dict({"parameters": parameters, "nodes": nodes})


def sticky_chain(states: int) -> dict[str, Any]:
    transitions = 0.8 * np.eye(states) + 0.2 / states
    return {
        "states": states,
        "parents": ["S[t-1]"],
        "initial": np.full(states, 1 / states),
        "cpd": transitions,
    }


def regimes(states: int, features: int, rows: int = 2000) -> np.ndarray:
    path = np.repeat(RNG.permutation(rows // 10) % states, 10)
    return RNG.normal(0, 2, (states, features))[path] + RNG.normal(size=(rows, features))


def full_hmm(features: int, states: int = 4) -> float:
    data = regimes(states, features)
    values = {"mu": {"shape": [states, features]}, "cov": {"shape": [states, features, features]}}
    seen = {"size": features, "parents": ["S"], "cpd": "MultivariateNormal(mu[S], cov[S])"}
    return model(values, S=sticky_chain(states), Y=seen).fit({"Y": data}, iterations=10).loglik


def full_hmm_peer(features: int, states: int = 4) -> float:
    from hmmlearn.hmm import GaussianHMM

    data = regimes(states, features)
    return GaussianHMM(states, "full", n_iter=10, random_state=0).fit(data).score(data)


def mixture(components: int) -> float:
    data = regimes(components, 1)[:, 0] * 5
    values = {name: {"shape": [components]} for name in ("mu", "sd")} | {"w": [1 / components] * components}
    parts = ", ".join(f"Normal(mu[{k}], sd[{k}])" for k in range(components))
    return model(values, Y={"cpd": f"Mixture(w, [{parts}])"}).fit({"Y": data}, iterations=10).loglik


def mixture_peer(components: int) -> float:
    from sklearn.mixture import GaussianMixture

    data = regimes(components, 1) * 5
    return GaussianMixture(components, max_iter=10, random_state=0).fit(data).score(data) * len(data)


def arma_data(rows: int = 500) -> np.ndarray:
    noise, series = RNG.normal(size=rows + 2), np.zeros(rows + 2)
    for t in range(2, rows + 2):
        series[t] = 0.6 * series[t - 1] - 0.3 * series[t - 2] + noise[t] + 0.4 * noise[t - 1]
    return series[2:]


def arma_model(order: int) -> Any:
    mean = " + ".join(f"a[{k}]*X[t-{k + 1}]" for k in range(order))
    lags = [f"X[t-{k + 1}]" for k in range(order)]
    hidden = {"parents": lags, "initial": "stationary", "cpd": f"Normal({mean}, s)"}
    # The first value is left missing, since it has no X[t-1].
    seen = {"parents": ["X", "X[t-1]"], "initial": "Normal(0, 1)", "cpd": "Normal(X + b*X[t-1], 0)"}
    return model({"a": [0.1 / order] * order, "b": 0.1, "s": 1}, X=hidden, Y=seen)


def arma(order: int) -> float:
    return arma_model(order).fit({"Y": np.append(np.nan, arma_data())}).loglik


def arma_peer(order: int) -> float:
    from statsmodels.tsa.statespace.sarimax import SARIMAX

    return SARIMAX(arma_data(), order=(order, 0, 1)).fit(disp=False).llf


def factor_data(series: int) -> np.ndarray:
    return np.outer(arma_data(300), RNG.uniform(0.5, 1.5, series)) + RNG.normal(size=(300, series))


def factor_model(series: int) -> Any:
    hidden = {"parents": ["F[t-1]"], "initial": "stationary", "cpd": "Normal(a*F[t-1], 1)"}
    seen = {"size": series, "parents": ["F"], "cpd": "Normal(loading*F, sd)"}
    values = {"a": 0.3, "loading": [1.0] * series, "sd": [1.0] * series}
    return model(values, F=hidden, Y=seen)


def factor(series: int) -> float:
    return factor_model(series).fit({"Y": factor_data(series)}).loglik


def factor_peer(series: int) -> float:
    from statsmodels.tsa.statespace.dynamic_factor import DynamicFactor

    return DynamicFactor(factor_data(series), k_factors=1, factor_order=1).fit(disp=False).llf


def seasonal_data(period: int, rows: int) -> np.ndarray:
    level = np.cumsum(RNG.normal(0, 0.3, rows))
    return level + np.resize(RNG.normal(0, 2, period), rows) + RNG.normal(size=rows)


def season_model(period: int) -> Any:
    lags = [f"Season[t-{k}]" for k in range(1, period)]
    wide = "Normal(0, 1000)"
    nodes = {
        "Level": {"parents": ["Level[t-1]"], "initial": wide, "cpd": "Normal(Level[t-1], drift)"},
        "Season": {"parents": lags, "initial": wide, "cpd": f"Normal(-({' + '.join(lags)}), change)"},
        "Y": {"parents": ["Level", "Season"], "cpd": "Normal(Level + Season, noise)"},
    }
    return model({"drift": 1, "change": 1, "noise": 1}, **nodes)


def season(period: int) -> float:
    return season_model(period).fit({"Y": seasonal_data(period, 240)}).values["noise"]


def season_peer(period: int) -> float:
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    fit = UnobservedComponents(seasonal_data(period, 240), "llevel", seasonal=period).fit(disp=False)
    return fit.params[0] ** 0.5


def long_lag(lag: int) -> float:
    hidden = {"parents": [f"X[t-{lag}]"], "initial": "Normal(0, 1)", "cpd": f"Normal(0.6*X[t-{lag}], 0.8)"}
    network = model({}, X=hidden, Y={"parents": ["X"], "cpd": "Normal(X, 1)"})
    return network.smooth({"Y": RNG.normal(size=730)})["X"].mean[-2]


def long_lag_peer(lag: int) -> float:
    from statsmodels.tsa.statespace.kalman_smoother import SMOOTHER_STATE, KalmanSmoother

    transition, first = np.eye(lag, k=-1), np.eye(lag)[:, :1]
    transition[0, -1] = 0.6
    matrices = {"design": first.T, "obs_cov": [[1]], "selection": first, "state_cov": [[0.64]]}
    smoother = KalmanSmoother(1, lag, 1, transition=transition, **matrices)
    smoother.bind(RNG.normal(size=730))
    smoother.initialize_known(np.zeros(lag), np.eye(lag))
    return smoother.smooth(SMOOTHER_STATE).smoothed_state[0, -2]


def gaussian_chain(nodes: int) -> float:
    chain = {f"X{k}": {"parents": [f"X{k - 1}"], "cpd": f"Normal(0.99*X{k - 1}, 1)"} for k in range(1, nodes)}
    network, middle = model({}, X0={"cpd": "Normal(0, 1)"}, **chain), f"X{nodes // 2}"
    return network.query(middle, {f"X{nodes - 1}": 3})[middle].mean


def sample_vector(size: int) -> float:
    network = model({"mu": np.zeros(size)}, Y={"size": size, "cpd": "Normal(mu, 1)"})
    return network.sample(1000, seed=0)["Y"].std()


def sample_multivariate(size: int) -> float:
    values = {"mu": np.zeros(size), "cov": 0.5 * np.eye(size) + 0.5}
    return (
        model(values, Y={"size": size, "cpd": "MultivariateNormal(mu, cov)"}).sample(1000, seed=0)["Y"].std()
    )


def exported(kernel: Any) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return sum(len(path.read_text().splitlines()) for path in kernel.export("c", folder, name="m"))


def export_kalman(size: int) -> float:
    values = {"A": RNG.normal(0, 0.5 / size**0.5, (size, size)), "H": RNG.normal(size=(size // 2, size))}
    values["zero"] = {"value": np.zeros(size), "fixed": True}
    hidden = {
        "size": size,
        "parents": ["X[t-1]"],
        "initial": "Normal(zero, 1)",
        "cpd": "Normal(A @ X[t-1], 1)",
    }
    seen = {"size": size // 2, "parents": ["X"], "cpd": "Normal(H @ X, 1)"}
    return exported(model(values, X=hidden, Y=seen).compile(["Y"]))


def export_static(nodes: int) -> float:
    network = {}
    for k in range(nodes):
        parents = [f"N{j}" for j in sorted({max(0, k - 1), max(0, k - RNG.integers(1, 6))}) if j < k]
        table = RNG.dirichlet([1, 1], (2,) * len(parents))
        network[f"N{k}"] = {"states": 2, "parents": parents, "cpd": table}
    return exported(model({}, **network).compile([f"N{k}" for k in range(4, nodes, 5)]))


def semi_markov(durations: int) -> float:
    """`Left` counts down the steps that remain in a state; at 0 the state changes and a duration is drawn."""
    even, countdown = [1 / durations] * durations, np.eye(durations, k=-1).tolist()
    rows = [even if left == 0 else countdown[left] for left in range(durations) for _ in range(2)]
    flips = [
        [[0, 1], [1, 0]][state] if left == 0 else [[1, 0], [0, 1]][state]
        for state in (0, 1)
        for left in range(durations)
    ]
    nodes = {
        "S": {"states": 2, "parents": ["S[t-1]", "Left[t-1]"], "initial": [0.5, 0.5], "cpd": flips},
        "Left": {"states": durations, "parents": ["Left[t-1]", "S"], "initial": [even, even], "cpd": rows},
        "Y": {"parents": ["S"], "cpd": "Normal(mu[S], sd[S])"},
    }
    data = 3 * np.sin(np.arange(309) * 2 * np.pi / 11) + RNG.normal(size=309)
    return model({"mu": [-1, 1], "sd": [2, 2]}, **nodes).fit({"Y": data}).loglik


def network_path(name: str) -> str:
    return os.path.join(os.environ["SYMBCPD_TEST_DATA"], "networks", f"{name}.bif")


def marginals(name: str) -> float:
    import symbcpd as sc

    return sum(each.probabilities[0] for each in sc.load(network_path(name)).query().values())


def marginals_peer(name: str) -> float:
    import pyagrum

    network = pyagrum.loadBN(network_path(name))
    engine = pyagrum.LazyPropagation(network)
    return sum(engine.posterior(node)[0] for node in network.nodes())


class Job(NamedTuple):
    title: str
    axis: str
    sizes: tuple[int, ...]
    ours: Script
    peer: Script | None = None
    peer_name: str = ""


JOBS = {
    "hmm": Job(
        "Fit a 4-state HMM, full covariances", "features", (13, 26, 52), full_hmm, full_hmm_peer, "hmmlearn"
    ),
    "states": Job(
        "Fit such an HMM of 13 features",
        "states",
        (4, 16),
        lambda k: full_hmm(13, k),
        lambda k: full_hmm_peer(13, k),
        "hmmlearn",
    ),
    "mixture": Job("Fit a Gaussian mixture", "components", (30, 120), mixture, mixture_peer, "scikit-learn"),
    "arma": Job("Fit ARMA(p, 1)", "lags", (2, 8), arma, arma_peer, "statsmodels"),
    "factor": Job("Fit a dynamic factor model", "series", (6, 24), factor, factor_peer, "statsmodels"),
    "season": Job("Fit a trend and season", "seasons", (12, 48), season, season_peer, "statsmodels"),
    "lag": Job("Smooth with one hidden lag", "steps", (91, 365), long_lag, long_lag_peer, "statsmodels"),
    "chain": Job("Query a Gaussian chain", "nodes", (400, 1250, 5000), gaussian_chain),
    "vector": Job("Sample a Normal vector", "elements", (75, 300, 1000), sample_vector),
    "multivariate": Job("Sample a MultivariateNormal", "elements", (40, 160), sample_multivariate),
    "export-kalman": Job("Export a Kalman filter as C", "states", (6, 24, 96), export_kalman),
    "export-static": Job("Export a static network as C", "nodes", (50, 200, 800), export_static),
    "semi-markov": Job("Fit a semi-Markov model", "durations", (15, 60, 240), semi_markov),
    "alarm": Job(
        "All marginals of ALARM",
        "nodes",
        (37,),
        lambda _: marginals("alarm"),
        lambda _: marginals_peer("alarm"),
        "pyAgrum",
    ),
    "andes": Job(
        "All marginals of andes",
        "nodes",
        (223,),
        lambda _: marginals("andes"),
        lambda _: marginals_peer("andes"),
        "pyAgrum",
    ),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    job = JOBS[sys.argv[1]]
    script = job.peer if sys.argv[3:] == ["peer"] else job.ours
    print(float(script(int(sys.argv[2]))))
