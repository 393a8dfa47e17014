"""Time the particle filter against the `particles` package, and measure what its exact parts gain.

    python benchmarks/particles.py [PART ...] [--peer PYTHON]

The parts are speed, variance, chains and errors. The peer pins an old NumPy, so it runs in another
environment, whose interpreter `--peer` names. All times are the least CPU time of several warm calls, on one
thread. For true first calls, turn the disk cache off with an empty SYMBCPD_CACHE.
"""

import argparse
import json
import os
import subprocess
import sys
import warnings
from functools import partial
from typing import Any

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", NUMBA_NUM_THREADS="1")

import numpy as np
from timing import least_time, timed

import symbcpd as sc

PEER = """
import json, sys, time
import numpy as np, particles
from particles import state_space_models as models

returns, count, repeats = json.load(sys.stdin)
model = models.Bootstrap(ssm=models.StochVol(mu=-1.02, rho=0.9702, sigma=0.178), data=np.array(returns))
times = []
for _ in range(repeats + 1):
    start = time.process_time()
    run = particles.SMC(fk=model, N=count, resampling="systematic", ESSrmin=0.5, collect="off")
    run.run()
    times.append(time.process_time() - start)
print(json.dumps([min(times[1:]), run.logLt]))
"""


def speed(peer: str) -> None:
    """Stochastic volatility, on which both run the bootstrap filter."""
    model = sc.load("volatility")
    returns, kernel = model.sample(750, seed=0)["Return"], model.compile(threads=1, backend="native")
    for count, rows, repeats in ((1000, 750, 10), (100_000, 150, 3)):
        data, nanoseconds = {"Return": returns[:rows]}, 1e9 / (count * rows)
        job = json.dumps([data["Return"].tolist(), count, repeats])
        printed = subprocess.run(
            [peer, "-I", "-c", PEER], input=job, text=True, stdout=subprocess.PIPE, check=True
        )
        theirs, their_loglik = json.loads(printed.stdout)
        loglik = kernel.loglik(data, particles=count, seed=0)
        print(f"{count:,} particles: loglik {loglik:.2f} +- {loglik.stderr:.2f}, peer's {their_loglik:.2f}")
        for task in ("loglik", "filter"):
            ours = least_time(partial(getattr(kernel, task), data, particles=count, seed=0), repeats)
            print(
                f"  {task}: {ours * nanoseconds:.1f} ns a particle and row, "
                f"peer {theirs * nanoseconds:.1f}, ratio {theirs / ours:.1f}"
            )


def variance(_: str) -> None:
    """The manoeuvring target, with as many bootstrap particles as take the same time."""
    model = sc.load("manoeuvre")
    for label, start in (("unknown", {}), ("nearly known", {"position_sd": 5, "velocity_sd": 1})):
        for flight in range(3):
            print(f"start {label}, flight {flight}:")
            compare_variances(model.with_parameters(**start), flight)


def compare_variances(model: sc.Model, flight: int) -> None:
    loglik = partial(
        model.compile(threads=1, backend="native").loglik, {"Radar": model.sample(100, seed=flight)["Radar"]}
    )
    ours = partial(loglik, particles=1000)
    each = least_time(partial(loglik, particles=20_000, method="bootstrap"), 4) / 20_000
    blind = partial(loglik, particles=round(least_time(ours, 4) / each), method="bootstrap")
    variances = []
    for name, call in (("derived", ours), ("bootstrap", blind)):
        found = [call(seed=seed) for seed in range(40)]
        variances.append(np.var(found, ddof=1))
        print(
            f"  {name}, {call.keywords['particles']:,} particles, {least_time(call, 2) * 1000:.0f} ms: "
            f"mean loglik {np.mean(found):.3f}, sd {variances[-1] ** 0.5:.3f}, "
            f"median stated {np.median([x.stderr for x in found]):.3f}"
        )
    mixture = partial(loglik, components=4)
    print(f"  mixture of 4, {least_time(mixture, 3) * 1000:.0f} ms: loglik {mixture():.3f}")
    print(f"  ratio of variances {variances[1] / variances[0]:.0f}")


def chains(_: str) -> None:
    """The counts take turns, so that a busy spell of the machine slows them alike."""
    calls = {}
    for count in (10, 20, 40):
        model = coupled_chains(count)
        data = {name: column for name, column in model.sample(50, seed=0).items() if name.startswith("Y")}
        calls[count] = partial(
            model.compile(threads=1, backend="native").filter, data, particles=10_000, seed=0
        )
        found, cold = timed(calls[count], 1)
        print(f"{count} chains: first call {cold:.1f} s; median effective size {np.median(found.ess):.0f}")
        if count == 10:
            exact = model.filter(data)
            scores = [(found[x].probabilities - exact[x].probabilities) / found[x].stderr for x in exact]
            print(f"  errors over stated errors, rms: {np.sqrt(np.mean(np.square(scores))):.2f}")
    times = np.min([[least_time(call, 1) for call in calls.values()] for _ in range(10)], axis=0)
    for count, seconds in zip(calls, times, strict=True):
        print(f"{count} chains: {seconds * 1e9 / (count * 50 * 10_000):.1f} ns a chain, particle and row")


def coupled_chains(count: int) -> sc.Model:
    """A ring of binary chains, each with a sensor."""
    move = {"states": 2, "initial": [0.5, 0.5], "cpd": [[0.9, 0.1], [0.7, 0.3], [0.3, 0.7], [0.1, 0.9]]}
    sensor, nodes = {"states": 2, "cpd": [[0.8, 0.2], [0.2, 0.8]]}, {}
    for at in range(count):
        nodes[f"X{at}"] = move | {"parents": [f"X{at}[t-1]", f"X{(at - 1) % count}[t-1]"]}
        nodes[f"Y{at}"] = sensor | {"parents": [f"X{at}"]}
    return sc.Model.from_dict({"nodes": nodes})


def errors(_: str) -> None:
    """Errors against stated errors, over 100 seeds of 1,000 particles."""
    chain = {"states": 3, "parents": ["S[t-1]"], "initial": [1, 0, 0]}
    chain["cpd"] = [[0.9, 0.099, 0.001], [0.2, 0.7, 0.1], [0, 0.1, 0.9]]
    finite = sc.Model.from_dict({"nodes": {"S": chain, "Y": {"parents": ["S"], "cpd": "Normal(S, 1)"}}})
    walk = {"parents": ["X[t-1]"], "initial": "Normal(0, 1)", "cpd": "Normal(X[t-1], 0.1)"}
    level = sc.Model.from_dict({"nodes": {"X": walk, "Y": {"parents": ["X"], "cpd": "Normal(X, 1)"}}})
    target, values = sc.load("manoeuvre"), level.sample(200, seed=1)["Y"]
    dead = {"Meter": [5] * 10 + [0] * 15}
    calibrate("finite", finite, {"Y": finite.sample(200, seed=1)["Y"]}, "S")
    calibrate("linear-Gaussian", level, {"Y": values}, "X")
    calibrate("the same, with a jump of 40 sds", level, {"Y": values + np.repeat([0, 4], [50, 150])}, "X")
    calibrate("dead meter", sc.load("battery").with_parameters(fail=1e-6), dead, "Battery", particles=10**6)
    calibrate(
        "manoeuvre", target, {"Radar": target.sample(40, seed=0)["Radar"]}, "Position", particles=16_000
    )


def calibrate(label: str, model: sc.Model, data: Any, node: str, **reference: int) -> None:
    """The truth is exact, or else comes from the `reference` run."""
    kernel = model.compile(threads=1, backend="native")
    right = kernel.filter(data, seed=100, **reference)
    runs = [kernel.filter(data, particles=1000, seed=seed) for seed in range(100)]
    centre = "probabilities" if hasattr(right[node], "probabilities") else "mean"
    parts = {
        "loglik": [(run.loglik - right.loglik, run.loglik.stderr) for run in runs],
        node: [(getattr(run[node], centre) - getattr(right[node], centre), run[node].stderr) for run in runs],
    }
    for name, pairs in parts.items():
        misses, stated = np.swapaxes(pairs, 0, 1)
        known = np.isfinite(stated)
        ratio = np.sqrt(np.sum(misses[known] ** 2) / np.sum(stated[known] ** 2)) if known.any() else np.nan
        print(
            f"{label}, {name}: {known.mean():.0%} of errors stated; rms error over rms stated {ratio:.2f}; "
            f"{np.mean(abs(misses) > 4 * stated):.1%} beyond four stated errors"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, variance, chains, errors)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(parts))
    parser.add_argument("--peer", default=sys.executable, help="a Python that has the package `particles`")
    options = parser.parse_args()
    warnings.simplefilter("ignore", sc.CollapseWarning)
    for name in options.parts:
        parts[name](options.peer)
