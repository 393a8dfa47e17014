"""Time fits of hidden Markov models with other emissions than Gaussians, against NumPy under scipy.optimize.

    python benchmarks/families.py

Both sides start from the same values and run to convergence. The peer is L-BFGS on the forward recursion,
once with SciPy's own finite differences, and once with the exact gradient from a backward pass. A time is
processor time on one core. Our first fit includes deriving and compiling, and every fit tests its maximum.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # before the libraries load

import numpy as np
from scipy import optimize, special
from timing import timed

import symbcpd as sc

ROWS, STATES = 5000, 3
Arrays = dict[str, np.ndarray]


def negative_binomial(free: np.ndarray, data: Arrays) -> tuple[np.ndarray, Callable]:
    """The log-densities (rows, states), and a function for their derivatives in each row of `free`."""
    r, p, y = np.exp(free[0]), special.expit(free[1]), data["Y"][:, None]
    logs = (
        special.gammaln(y + r)
        - special.gammaln(r)
        - special.gammaln(y + 1)
        + r * np.log(p)
        + y * np.log1p(-p)
    )
    return logs, lambda: [r * (special.psi(y + r) - special.psi(r) + np.log(p)), r * (1 - p) - y * p]


def steps_and_turns(free: np.ndarray, data: Arrays) -> tuple[np.ndarray, Callable]:
    (shape, scale, k), step, turn = np.exp(free[:3]), data["Step"][:, None], data["Turn"][:, None] - free[3]
    log_ratio, cosine = np.log(step / scale), np.cos(turn)
    logs = shape * log_ratio - np.log(step) - step / scale - special.gammaln(shape)
    return logs + k * (cosine - 1) - np.log(2 * np.pi * special.i0e(k)), lambda: [
        shape * (log_ratio - special.psi(shape)),
        step / scale - shape,
        k * (cosine - special.i1e(k) / special.i0e(k)),
        k * np.sin(turn),
    ]


class Job(NamedTuple):
    emissions: dict[str, str]
    truth: dict[str, list[float]]
    start: dict[str, list[float]]
    links: tuple[Callable, ...]
    """From each parameter to the real line, for the peer."""
    log_densities: Callable

    def model(self, values: dict[str, list[float]], stay: float) -> sc.Model:
        chain = {
            "states": STATES,
            "parents": ["S[t-1]"],
            "initial": [1 / STATES] * STATES,
            "cpd": moves(stay),
        }
        seen = {name: {"parents": ["S"], "cpd": cpd} for name, cpd in self.emissions.items()}
        return sc.Model.from_dict({"parameters": values, "nodes": {"S": chain, **seen}})


JOBS = {
    "Negative binomial": Job(
        {"Y": "NegativeBinomial(r[S], p[S])"},
        {"r": [2, 6, 12], "p": [0.5, 0.3, 0.2]},
        {"r": [3, 3, 3], "p": [0.5, 0.2, 0.1]},
        (np.log, special.logit),
        negative_binomial,
    ),
    "Gamma with von Mises": Job(
        {"Step": "Gamma(shape[S], scale[S])", "Turn": "VonMises(mu[S], k[S])"},
        {"shape": [1.5, 3, 6], "scale": [0.1, 0.4, 0.9], "k": [0.7, 1.5, 8], "mu": [3, 0.5, 0]},
        {"shape": [2, 2, 2], "scale": [0.2, 1, 2], "k": [1, 1, 2], "mu": [2.5, 0, 0]},
        (np.log, np.log, np.log, np.asarray),
        steps_and_turns,
    ),
}


def moves(stay: float) -> np.ndarray:
    return np.where(np.eye(STATES), stay, (1 - stay) / (STATES - 1))


def objective(point: np.ndarray, job: Job, data: Arrays, with_gradient: bool) -> object:
    """Minus the log-likelihood. A row of the transitions is a softmax, whose first logit is 0."""
    logits, free = np.split(point, [STATES * (STATES - 1)])
    transition = special.softmax(np.c_[np.zeros(STATES), logits.reshape(STATES, -1)], axis=1)
    logs, scores = job.log_densities(free.reshape(-1, STATES), data)
    top = logs.max(axis=1, keepdims=True)
    emitted, belief = np.exp(logs - top), np.full(STATES, 1 / STATES)
    filtered, totals = np.empty_like(emitted), np.empty(ROWS)
    for t, row in enumerate(emitted):
        joint = belief * row
        totals[t] = total = joint.sum()
        filtered[t] = joint = joint / total
        belief = joint @ transition
    value = -np.log(totals).sum() - top.sum()
    if not with_gradient:
        return value
    later, scaled = np.ones_like(emitted), emitted / totals[:, None]
    for t in range(ROWS - 1, 0, -1):
        later[t - 1] = transition @ (scaled[t] * later[t])
    counts = transition * (filtered[:-1].T @ (scaled * later)[1:])
    in_logits = (counts - transition * counts.sum(axis=1, keepdims=True))[:, 1:]
    return value, -np.r_[in_logits.ravel(), (filtered * later * scores()).sum(axis=1).ravel()]


def peer(job: Job, data: Arrays, with_gradient: bool) -> float:
    logits = np.log(moves(0.8) / moves(0.8)[:, :1])[:, 1:]
    start = np.hstack(
        [logits.ravel(), *(link(x) for link, x in zip(job.links, job.start.values(), strict=True))]
    )
    return -optimize.minimize(objective, start, (job, data, with_gradient), "L-BFGS-B", with_gradient).fun


if __name__ == "__main__":
    print("| Emissions | First, ms | Later, ms | Finite differences | Speed-up | Exact gradient | Speed-up |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for title, job in JOBS.items():
        drawn = job.model(job.truth, 0.9).sample(ROWS, seed=0)
        data = {name: np.asarray(drawn[name], float) for name in job.emissions}
        ours = partial(job.model(job.start, 0.8).fit, data, fixed=["S.initial"], restarts=0, threads=1)
        (_, first), (fit, later) = timed(ours, 1), timed(ours)
        cells = [f"{first * 1e3:.0f}", f"{later * 1e3:.0f}"]
        for with_gradient in (False, True):
            loglik, seconds = timed(partial(peer, job, data, with_gradient), 3 if with_gradient else 1)
            if not -1e-6 < fit.loglik - loglik < 0.01:
                raise SystemExit(f"{title}: the maxima differ: {fit.loglik} and {loglik}")
            cells += [f"{seconds * 1e3:.0f}", f"{seconds / first:.1f}× first, {seconds / later:.1f}× later"]
        print(f"| {title} | {' | '.join(cells)} |", flush=True)
