"""Time the Kalman recursions where covariances do not settle, and their short and first calls (Linux).

    python benchmarks/kalman.py [PART ...]

The models are those of kernels.py. dynamax takes no gaps, so the peer in "moving" is statsmodels, whose
log-likelihood is compared first.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from kernels import TASKS, Job, race  # first, since it pins the threads

# isort: split
import numpy as np
from kernel_workloads import Kalman
from timing import least_time

import symbcpd as sc

SECONDS = 0.3


def situation(hidden: int, kind: str) -> tuple[sc.Model, dict[str, np.ndarray], Callable[[str], Any]]:
    """A model, its data, and for a task statsmodels' call."""
    rng = np.random.default_rng(0)
    system = Kalman(rng, hidden, hidden // 2)
    data = {"Y": system.sample(rng, np.array([24_000 // hidden]))}
    if kind == "no state noise":
        system.move, system.drift = system.move / 0.9, 0 * system.drift
    elif kind == "10% missing":
        data["Y"][rng.random(data["Y"].shape) < 0.1] = np.nan
    layout, changes = system.model().to_dict(), {}
    if kind == "input in slopes":
        data["U"] = rng.uniform(0.5, 1.5, len(data["Y"]))
        layout["nodes"]["U"] = {"input": True}
        layout["nodes"]["Y"] |= {"parents": ["X", "U"], "cpd": "MultivariateNormal(U * (C @ X), R)"}
        changes["design"] = np.asfortranarray(system.look[:, :, None] * data["U"])

    def peer(task: str) -> Any:
        theirs = system._statsmodels(task, data["Y"])
        for name, matrix in changes.items():
            theirs[name] = matrix
        return getattr(theirs, {"loglik": "loglike"}.get(task, task))

    return sc.Model.from_dict(layout), data, peer


def moving() -> Iterator[str]:
    yield "| model | data | loglik | filter | smooth | cold, s |\n|---|---|--:|--:|--:|--:|"
    kinds = ["10% missing", "no state noise", "input in slopes"]
    for hidden, kind in [(4, kinds[0]), *((12, kind) for kind in kinds), (50, kinds[0])]:
        model, data, peer = situation(hidden, kind)
        kernel, cells, cold = model.compile(threads=1, backend="native"), [], 0.0
        for task in TASKS[:3]:
            ours = partial(getattr(kernel, task), data, **({} if task == "loglik" else {"nodes": "X"}))
            start = time.process_time()
            result, cold = ours(), max(cold, time.process_time() - start)
            if task == "loglik" and not np.isclose(result, peer(task)(), rtol=1e-9):
                sys.exit(f"{kind}: statsmodels gives another log-likelihood")
            mine, theirs = race({"ours": ours, "peer": peer(task)}, SECONDS, time.process_time).values()
            cells.append(f"{theirs / mine:.1f}× ({mine / len(data['Y']) * 1e6:.2f})")
        yield f"| {hidden}/{hidden // 2} | {kind} | {' | '.join(cells)} | {cold:.1f} |"


def short() -> Iterator[str]:
    for name in ("kalman-4-2", "kalman-12-6"):
        job = Job(name, batch=False, rows=10)
        for task in TASKS:
            ours = job.ours(task)
            times = race({"ours": ours, **job.checked_peers(task, ours())}, SECONDS)
            yield f"{name}, 10 rows, {task}: " + ", ".join(
                f"{who} {s * 1e6:.0f} us" for who, s in times.items()
            )


def values() -> Iterator[str]:
    job = Job("kalman-12-6", batch=True)
    model, shrink = job.workload.model(), iter(np.linspace(0.5, 1))

    def call() -> None:
        changed = model.with_parameters(A=next(shrink) * job.workload.move)
        changed.smooth({"Y": job.data}, job.lengths, threads=1, backend="native")

    yield f"kalman-12-6, other values and then smoothing a batch: {least_time(call, 5) * 1e3:.0f} ms"


def optimiser() -> Iterator[str]:
    """The log-likelihood of 100 rows at new values, as an optimiser asks for it."""
    from first_call_jobs import arma_data, arma_model, model
    from statsmodels.tsa.statespace.sarimax import SARIMAX
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    rng, series = np.random.default_rng(0), arma_data(100)
    walk = {"parents": ["L[t-1]"], "initial": "Normal(0, 1000)", "cpd": "Normal(L[t-1], q)"}
    level, arma = model({"q": 1, "r": 1}, L=walk, Y={"parents": ["L"], "cpd": "Normal(L, r)"}), arma_model(2)
    data, shifted = {"Y": series}, {"Y": np.append(np.nan, series)}
    structural = UnobservedComponents(series, "llevel", loglikelihood_burn=0)
    sarimax, points = SARIMAX(series, order=(2, 0, 1)), rng.uniform(0.1, 0.4, (1000, 4))
    calls = {
        "local level": (
            lambda x: level.with_parameters(r=x[0], q=x[1]).loglik(data),
            lambda x: structural.loglike(x[:2] ** 2),
        ),
        "ARMA(2,1)": (
            lambda x: arma.with_parameters(a=x[:2], b=x[2], s=x[3]).loglik(shifted),
            lambda x: sarimax.loglike(x * [1, 1, 1, x[3]]),
        ),
    }
    for name, (ours, peer) in calls.items():
        if not np.allclose([*map(ours, points[:50])], [*map(peer, points[:50])], rtol=1e-6):
            sys.exit(f"{name}: statsmodels gives another log-likelihood")
        sweeps = {"ours": lambda f=ours: [*map(f, points)], "peer": lambda f=peer: [*map(f, points)]}
        mine, theirs = race(sweeps, 3 * SECONDS, time.process_time).values()
        yield f"{name}, 100 rows at new values: {mine * 1e3:.0f} us, statsmodels {theirs * 1e3:.0f} us"


def main() -> None:
    parts = {"moving": moving, "short": short, "values": values, "optimiser": optimiser}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(parts), help=", ".join(parts))
    for name in parser.parse_args().parts:
        for line in parts[name]():
            print(line, flush=True)


if __name__ == "__main__":
    main()
