"""Time `sc.lambdify` against jitted JAX, SymEngine's LLVM backend and `sympy.lambdify`, on one core.

    python benchmarks/lambdify.py [ROW ...] [--points N]

Every tool gets its inputs in the layout that it likes best, made beforehand, and gives all entries of the
result. A peer's Jacobian is the faster of SymPy's formulas and, for JAX, `vmap(jacfwd)`. Compiling is timed
with no cache, from the formulas to the first result. Errors are against mpmath, in units of the last place.
"""

import argparse
import os
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

os.environ["SYMBCPD_CACHE"] = ""
os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

import jax
import mpmath
import numpy as np
import symengine
import sympy as sp
from jax.scipy import special
from lambdify_workloads import LATER, TUNED, Workload
from sympy.core.cache import clear_cache

import symbcpd as sc

jax.config.update("jax_enable_x64", True)
CHECKED_POINTS, ROUNDS = 100, 9
IN_JAX = [
    {"loggamma": special.gammaln, "gamma": special.gamma, "erf": special.erf, "erfc": special.erfc},
    "jax",
]
Call = Callable[[], Any]


def race(calls: dict[str, Call]) -> dict[str, float]:
    """Each call's least processor time, in rounds that take turns."""
    timers = {name: timeit.Timer(call, timer=time.process_time) for name, call in calls.items()}
    counts = {name: max(1, int(0.01 / max(min(each.repeat(3, 1)), 1e-6))) for name, each in timers.items()}
    rounds = [
        {name: each.timeit(counts[name]) / counts[name] for name, each in timers.items()}
        for _ in range(ROUNDS)
    ]
    return {name: min(each[name] for each in rounds) for name in calls}


def peers(workload: Workload, entries: list[sp.Expr], values: list[Any], points: int) -> dict[str, Call]:
    """Calls whose results have one row for each entry."""
    symbols, on_device = list(workload.ranges), list(map(jax.numpy.asarray, values))

    def stacked(module: Any, function: Callable[..., Any], *arguments: Any) -> Any:
        rows = function(*arguments)
        return (
            rows[0]
            if len(rows) == 1
            else module.stack([module.broadcast_to(row * 1.0, (points,)) for row in rows])
        )

    jitted = jax.jit(partial(stacked, jax.numpy, sp.lambdify(symbols, entries, IN_JAX, cse=True)))
    fixed = {symbol: value for symbol, value in zip(symbols, values, strict=True) if not np.ndim(value)}
    table = np.stack([each for each in values if np.ndim(each)], axis=1)
    free, filled = [each for each in symbols if each not in fixed], [each.xreplace(fixed) for each in entries]
    compiled = symengine.Lambdify(free, filled, backend="llvm", cse=True)
    calls = {
        "JAX": lambda: jitted(*on_device).block_until_ready(),
        "SymEngine": lambda: compiled(table).T,
        "SymPy": partial(stacked, np, sp.lambdify(symbols, entries, cse=True), *values),
    }
    if workload.jacobian:
        function, rows = sp.lambdify([symbols], workload.formulas, IN_JAX), jax.numpy.asarray(table)
        forward = jax.jit(jax.vmap(jax.jacfwd(lambda row: jax.numpy.stack(function(row)))))
        calls["JAX jacfwd"] = lambda: forward(rows).block_until_ready()
    return calls


def last_places(found: Any, exact: np.ndarray) -> str:
    """The median and the largest error among the entries that are not 0."""
    values = np.reshape(np.asarray(found), (len(exact), -1))[:, :CHECKED_POINTS]
    errors = np.abs((values - exact).astype(float)) / np.spacing(np.abs(exact.astype(float)))
    return f"{np.median(errors[exact != 0]):.1f} / {errors[exact != 0].max():,.0f}"


def row(name: str, workload: Workload, points: int) -> float:
    symbols, rng = list(workload.ranges), np.random.default_rng(0)
    values = [rng.uniform(*each, points) if np.ndim(each) else each for each in workload.ranges.values()]
    matrix = sp.Matrix(workload.formulas).jacobian(symbols) if workload.jacobian else None
    entries = list(matrix) if matrix else workload.formulas

    clear_cache()
    start = time.process_time()
    ours = sc.lambdify(symbols, workload.formulas if matrix else entries[0])
    ours = ours.jacobian if matrix else ours
    found = ours(*values)
    compiling = time.process_time() - start

    calls = peers(workload, entries, values, points)
    times = race({"ours": partial(ours, *values), **calls})
    best = min(calls, key=times.__getitem__)
    first = [float(np.ravel(each)[0]) for each in values]
    plain = [
        sp.lambdify(symbols, entries if matrix else entries[0], "math", cse=cse) for cse in (False, True)
    ]
    loop = lambda function: lambda: [function(*first) for _ in range(1000)]  # noqa: E731
    scalar = race({"ours": loop(ours), "plain": loop(plain[0]), "cse": loop(plain[1])})

    with mpmath.workdps(50):
        exact_entries = [
            each.xreplace({n: sp.Rational(repr(float(n))) for n in each.atoms(sp.Float)}) for each in entries
        ]
        reference = sp.lambdify(symbols, exact_entries, "mpmath", cse=True)
        columns = np.stack(np.broadcast_arrays(*values), axis=1)[:CHECKED_POINTS]
        exact = np.array(
            [list(map(mpmath.mpf, reference(*map(mpmath.mpf, each)))) for each in columns], object
        ).T
        errors = [last_places(found.reshape(points, -1).T, exact)]
        errors += [last_places(calls[each](), exact) for each in ("JAX", "SymEngine", "SymPy")]
    gain = times[best] / times["ours"]
    cells = [name, f"{times['ours'] / points * 1e9:.3g}", f"{gain:.1f}x {best.split()[0]}"]
    cells += [f"{scalar['ours'] / min(scalar['plain'], scalar['cse']):.2f}", f"{compiling:.2f}", *errors]
    print("|", " | ".join(cells), "|", flush=True)
    return gain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="parts of the rows' names")
    parser.add_argument("--points", type=int, help="by default 100,000, and 10,000 for a Jacobian")
    options = parser.parse_args()
    sc.lambdify("x", "exp(x)")(np.zeros(2))  # the imports are not timed
    print("| formula | ns a point | gain on the best peer | scalar, over math's | compiled, s |", end="")
    print(" error: ours | JAX | SymEngine | SymPy |\n" + "|---" * 9 + "|")
    for label, workloads in (("first ten", TUNED), ("later ten", LATER)):
        gains = []
        for name, make in workloads.items():
            if any(part in name for part in options.rows or [""]):
                workload = make()
                gains.append(
                    row(name, workload, options.points or (10_000 if workload.jacobian else 100_000))
                )
        if gains:
            print(f"| geometric mean, {label} | | {np.exp(np.log(gains).mean()):.1f}x |" + " |" * 6)


if __name__ == "__main__":
    main()
