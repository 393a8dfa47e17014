"""Time the extended and unscented Kalman filters against dynamax's, on one core.

    python benchmarks/nonlinear.py [MODEL ...] [--methods ekf ukf] [--tasks TASK ...] [--seconds S]

Each answer is first compared with dynamax's. The target stays clear of the bearing's jump, which dynamax does
not wrap. "long" is one sequence of 16,000 steps, and "batch" is 250 sequences of 64.
"""

import argparse
import sys
import time
from collections.abc import Callable
from itertools import product
from typing import Any

from kernels import race  # first, since it pins the threads

# isort: split
import jax.numpy as jnp
import numpy as np
from dynamax import nonlinear_gaussian_ssm as peer
from kernel_workloads import vectorised

import symbcpd as sc

TASKS = ("loglik", "filter", "smooth")
LENGTHS = {"long": np.array([16_000]), "batch": np.full(250, 64)}


def system(start: list[float], move: str, drift: Any, look: str, noise: Any, *functions: Callable) -> Any:
    """The same model for both. The start's covariance is the identity over 100."""
    values = {"m": start, "Q": drift, "R": noise}
    x = {"size": len(start), "parents": ["X[t-1]"], "initial": "Normal(m, 0.1)"}
    diagonal = [list(np.sqrt(np.diag(each)).round(6).tolist()) for each in (drift, noise)]
    is_dense = np.count_nonzero(drift) > len(drift)
    x["cpd"] = f"MultivariateNormal({move}, Q)" if is_dense else f"Normal({move}, {diagonal[0]})"
    z = {"size": len(noise), "parents": ["X"], "cpd": f"Normal({look}, {diagonal[1]})"}
    model = sc.Model.from_dict({"parameters": values, "nodes": {"X": x, "Z": z}})
    start, spread, drift, noise = map(
        jnp.asarray, (np.array(start, float), np.eye(len(start)) / 100, drift, noise)
    )
    return model, peer.ParamsNLGSSM(start, spread, functions[0], drift, functions[1], noise)


def range_bearing() -> Any:
    move = np.kron([[0.999, 0.1], [0, 0.9]], np.eye(2))
    return system(
        [0, 0, 0, 0],
        f"{move.tolist()} @ X[t-1]",
        np.kron([[0.001, 0.005], [0.005, 0.1]], np.eye(2)),
        "[sqrt((X[0] + 100)^2 + X[1]^2), atan2(X[1], X[0] + 100)]",
        np.diag([0.5, 0.01]) ** 2,
        lambda x: jnp.asarray(move) @ x,
        lambda x: jnp.array([jnp.sqrt((x[0] + 100) ** 2 + x[1] ** 2), jnp.arctan2(x[1], x[0] + 100)]),
    )


def pendulum() -> Any:
    return system(
        [0.5, 0],
        "[X[t-1][0] + 0.05*X[t-1][1], 0.9*X[t-1][1] - 0.5*sin(X[t-1][0])]",
        np.diag([0.01, 0.1]) ** 2,
        "[sin(X[0])]",
        np.diag([0.1]) ** 2,
        lambda x: jnp.array([x[0] + 0.05 * x[1], 0.9 * x[1] - 0.5 * jnp.sin(x[0])]),
        lambda x: jnp.sin(x[:1]),
    )


def lorenz(size: int = 12) -> Any:
    """Lorenz's model of 1996, with every other element observed."""
    x = [f"X[t-1][{at % size}]" for at in range(size + 1)]
    rows = (
        f"{x[i]} + 0.01*(({x[i + 1]} - {x[(i - 2) % size]})*{x[(i - 1) % size]} - {x[i]} + 8)"
        for i in range(size)
    )
    return system(
        [*range(size)],
        f"[{', '.join(rows)}]",
        np.eye(size) * 0.1**2,
        f"[{', '.join(f'X[{at}]' for at in range(0, size, 2))}]",
        np.eye(size // 2) * 0.5**2,
        lambda x: x + 0.01 * ((jnp.roll(x, -1) - jnp.roll(x, 2)) * jnp.roll(x, 1) - x + 8),
        lambda x: x[::2],
    )


MODELS = {"range-bearing": range_bearing, "pendulum": pendulum, "lorenz-12": lorenz}


def in_dynamax(parameters: Any, method: str, task: str) -> Callable[..., Any]:
    name = "extended" if method == "ekf" else "unscented"
    name += "_kalman_smoother" if task == "smooth" else "_kalman_filter"
    options = [peer.UKFHyperParams(alpha=1, beta=2, kappa=0)] * (method == "ukf")

    def run(rows: Any, _: None) -> Any:
        found = getattr(peer, name)(parameters, rows, *options)
        kind = "smoothed" if task == "smooth" else "filtered"
        moments = (
            ()
            if task == "loglik"
            else (getattr(found, f"{kind}_{each}") for each in ("means", "covariances"))
        )
        return found.marginal_loglik, *moments

    return run


def speed_up(name: str, method: str, task: str, lengths: np.ndarray, seconds: float) -> str:
    model, parameters = MODELS[name]()
    data = model.sample(int(lengths[0]), sequences=len(lengths), seed=0)["Z"]
    question = getattr(model.compile(["Z"], threads=1, backend="native", method=method), task)
    theirs = vectorised(in_dynamax(parameters, method, task), data, lengths)

    def ours() -> Any:
        found = question({"Z": data}, lengths)
        return found if task == "loglik" else found["X"].mean

    expected = np.sum(theirs()[0]) if task == "loglik" else theirs()[1].reshape(len(data), -1)
    if not np.allclose(ours(), expected, rtol=1e-5, atol=1e-4):  # dynamax adds 1e-9 to each covariance
        sys.exit(f"{name}: dynamax gives another answer to {method} {task}")
    times = race({"ours": ours, "theirs": theirs}, seconds, time.process_time)
    return f"{times['theirs'] / times['ours']:.1f}× ({times['ours'] / len(data) * 1e9:,.0f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", default=list(MODELS))
    parser.add_argument("--methods", nargs="+", choices=["ekf", "ukf"], default=["ekf", "ukf"])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--seconds", type=float, default=0.3, help="the time spent on each figure")
    arguments = parser.parse_args()
    print(f"| model | method | data | {' | '.join(arguments.tasks)} |")
    print(f"|---|---|---|{'--:|' * len(arguments.tasks)}")
    for name, method, data in product(arguments.models, arguments.methods, LENGTHS):
        cells = (speed_up(name, method, task, LENGTHS[data], arguments.seconds) for task in arguments.tasks)
        print(f"| {name} | {method} | {data} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
