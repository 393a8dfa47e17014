"""Time exported C against the best peer, and exported NumPy against a plain lambdified loop, on one core.

    python benchmarks/exports.py [ROW ...] [--targets c numpy] [--tasks TASK ...] [--seconds S]

The rows are those of kernels.py, on one long sequence. C is built with `cc -O3 -march=native`, and called
through ctypes; its CPU time includes allocating the results. Each log-likelihood is checked first.
"""

import argparse
import ctypes
import runpy
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from kernels import TASKS, Job, race  # first, since it pins the threads

# isort: split
import numpy as np
import sympy as sp
from kernel_workloads import TABLE, Chains, Kalman

NUMPY_ROWS = 4000
SIZES = """
#include "m.h"
int64_t model_size = sizeof(m_model);
int64_t work_size(int64_t T)
{
    return %s;
}
"""


def in_c(job: Job, folder: Path, tasks: list[str]) -> dict[str, Callable[[], float]]:
    is_finite, rows = isinstance(job.workload, Chains), len(job.data)
    job.workload.model().compile(["Y"]).export("c", folder, name="m", functions=tasks)
    (folder / "sizes.c").write_text(SIZES % " + ".join(f"M_{each.upper()}_WORK(T)" for each in tasks))
    subprocess.run(
        ["cc", "-O3", "-march=native", "-shared", "-fPIC", "m.c", "sizes.c", "-lm", "-o", "m.so"],
        cwd=folder,
        check=True,
    )
    library = ctypes.CDLL(str(folder / "m.so"))
    model = ctypes.create_string_buffer(ctypes.c_int64.in_dll(library, "model_size").value)
    library.m_prepare(model, ctypes.byref(ctypes.c_char.in_dll(library, "m_defaults")))
    work_size = library.work_size(ctypes.c_int64(rows))
    hidden = len(job.workload.move)
    posteriors = job.workload.sizes if is_finite else [hidden, hidden**2]
    sizes = {"loglik": [], "filter": posteriors, "smooth": posteriors}
    sizes["viterbi"] = [1] * len(posteriors) if is_finite else [hidden]

    def caller(task: str) -> Callable[[], float]:
        function = getattr(library, f"m_{task}")
        function.restype = ctypes.c_double

        def call() -> float:
            arrays = [job.data, *(np.empty(rows * size) for size in sizes[task]), np.empty(work_size)]
            return function(model, ctypes.c_int64(rows), *(each.ctypes for each in arrays))

        return call

    return {task: caller(task) for task in tasks}


def lambdified(chains: Chains, data: np.ndarray) -> Callable[[], float]:
    """The loop that a SymPy user would write."""
    y, mean, sd = sp.symbols("y mean sd")
    normal = sp.lambdify([y, mean, sd], sp.exp(-((y - mean) ** 2) / (2 * sd**2)) / (sp.sqrt(2 * sp.pi) * sd))

    def density(value: Any) -> np.ndarray:
        if chains.table is not None:
            return chains.table[:, value]
        each = normal(value, chains.means, chains.sds)
        return each.prod(axis=1) if each.ndim > 1 else each

    def loop() -> float:
        predicted, loglik = chains.start, 0.0
        for value in data:
            alpha = predicted * density(value)
            total = alpha.sum()
            predicted, loglik = (alpha / total) @ chains.move, loglik + np.log(total)
        return loglik

    return loop


def lambdified_kalman(system: Kalman, data: np.ndarray) -> Callable[[], float]:
    """The same for the textbook filter, whose matrix formulas are lambdified."""
    given = (system.move, system.look, system.drift, system.noise)
    F, H, Q, R = (sp.MatrixSymbol(name, *each.shape) for name, each in zip("FHQR", given, strict=True))
    P, K = sp.MatrixSymbol("P", *F.shape), sp.MatrixSymbol("K", *H.T.shape)
    spread_of = sp.lambdify([P, H, R], H * P * H.T + R)
    predict = sp.lambdify([P, K, F, H, Q], F * (P - K * H * P) * F.T + Q)

    def loop() -> float:
        mean, covariance, loglik = system.start, system.spread, 0.0
        for value in data:
            spread, surprise = spread_of(covariance, system.look, system.noise), value - system.look @ mean
            inverse = np.linalg.inv(spread)
            loglik -= (surprise @ inverse @ surprise + np.linalg.slogdet(2 * np.pi * spread)[1]) / 2
            gain = covariance @ system.look.T @ inverse
            mean, covariance = system.move @ (mean + gain @ surprise), predict(covariance, gain, *given[:3])
        return loglik

    return loop


def compare(name: str, arguments: argparse.Namespace, folder: Path) -> Iterator[str]:
    job = Job(name, batch=False)
    loglik = job.ours("loglik")()

    def line(target: str, task: str, ours: Callable[[], Any], peers: dict[str, Callable[[], Any]]) -> str:
        if task != "viterbi" and not np.isclose(ours(), loglik, rtol=1e-10):
            sys.exit(f"{name}: exported {target} gives another log-likelihood in {task}")
        times = race({"ours": ours, **peers}, arguments.seconds, time.process_time)
        mine, peer = times.pop("ours"), min(times, key=times.__getitem__)
        each_row, ratio = mine * 1e9 / len(job.data), times[peer] / mine
        return f"| {name} | {target} | {task} | {each_row:.0f} | {peer} | {ratio:.1f}x |"

    if "c" in arguments.targets:
        calls = in_c(job, folder, arguments.tasks)
        for task in arguments.tasks:
            yield line("C", task, calls[task], job.checked_peers(task, job.ours(task)()))
    if "numpy" in arguments.targets:
        job.data = job.data[:NUMPY_ROWS]
        job.lengths = np.array([len(job.data)])
        (path,) = job.workload.model().compile(["Y"]).export("numpy", folder)
        exported, loglik = runpy.run_path(str(path))["loglik"], job.ours("loglik")()
        loop = (lambdified if isinstance(job.workload, Chains) else lambdified_kalman)(job.workload, job.data)
        yield line("NumPy", "loglik", lambda: exported({"Y": job.data}), {"lambdified loop": loop})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", default=list(TABLE))
    parser.add_argument("--seconds", type=float, default=0.7, help="the time spent on each figure")
    parser.add_argument("--targets", nargs="+", choices=["c", "numpy"], default=["c", "numpy"])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS, help="for C")
    arguments = parser.parse_args()
    print("| model | target | task | ns a row | best peer | speed-up |\n|---|---|---|--:|---|--:|")
    for name in arguments.rows:
        with tempfile.TemporaryDirectory() as folder:
            for line in compare(name, arguments, Path(folder)):
                print(line, flush=True)


if __name__ == "__main__":
    main()
