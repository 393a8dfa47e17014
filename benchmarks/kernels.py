"""Time loglik, filter, smooth and viterbi against hmmlearn, dynamax and statsmodels, on one core (Linux).

    python benchmarks/kernels.py [ROW ...] [--tasks TASK ...] [--seconds S]

Each answer is compared with every peer's before it is timed. A time is the least processor time over
interleaved repeats of the public call; "cold" is the first call, with the disk cache off.
"""

import argparse
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product
from typing import Any

# These must be set before the libraries load, and their thread pools inherit the pinning.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", SYMBCPD_CACHE="", JAX_ENABLE_X64="1")
os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
CORES = os.sched_getaffinity(0)
os.sched_setaffinity(0, {max(CORES)})

import numpy as np  # noqa: E402
from kernel_workloads import TABLE  # noqa: E402

from symbcpd.kernels.ir.program import Axis, Let, Program, Scan, Tensor, t  # noqa: E402
from symbcpd.kernels.llvm.jit import host  # noqa: E402
from symbcpd.kernels.runners import prepare  # noqa: E402

TASKS = ("loglik", "filter", "smooth", "viterbi")


def race(
    calls: dict[str, Callable[[], Any]], seconds: float, clock: Any = time.perf_counter
) -> dict[str, float]:
    """Each call's least time. One that is far behind the second best is soon left out."""
    best = dict.fromkeys(calls, math.inf)
    end, rounds = time.perf_counter() + seconds, 0
    while rounds < 3 or time.perf_counter() < end:
        for name, call in calls.items():
            is_settled = rounds >= 3 or (rounds and best[name] > 0.02)
            if is_settled and best[name] > 3 * sorted(best.values())[:2][-1]:
                continue
            for _ in range(3 if best[name] < 0.02 else 1):
                start = clock()
                call()
                best[name] = min(best[name], clock() - start)
        rounds += 1
    return best


class Job:
    """One row of the table, with its data."""

    def __init__(self, name: str, batch: bool, rows: int | None = None) -> None:
        rng = np.random.default_rng(0)
        self.workload = TABLE[name].make(rng)
        self.lengths = TABLE[name].lengths(rng, batch) if rows is None else np.array([rows])
        self.data = self.workload.sample(rng, self.lengths)

    def ours(self, task: str, threads: int = 1) -> Callable[[], Any]:
        kernel = self.workload.model().compile(observed=["Y"], threads=threads, backend="native")
        call = partial(
            getattr(kernel, task), {"Y": self.data}, self.lengths if len(self.lengths) > 1 else None
        )
        # A result finishes each node's entry when it is first read.
        return call if task == "loglik" else lambda: dict(call())

    def checked_peers(self, task: str, result: Any) -> dict[str, Callable[[], Any]]:
        """The peers, warmed up. One that misses our answer is reported, and at least one must reach it."""
        ours = result if task == "loglik" else self.workload.ours(task, result)
        peers, agreed = {}, False
        for peer, call in self.workload.peers(task, self.data, self.lengths).items():
            try:
                theirs = self.workload.tidy(task, peer, call(), self.lengths)
            except ValueError as error:  # hmmlearn's scaling gives up on underflow
                print(f"{peer} failed: {error}", file=sys.stderr)
                continue
            peers[peer] = call
            if theirs is not None and np.allclose(ours, theirs, rtol=1e-8, atol=1e-6):
                agreed = True
            elif theirs is not None:
                print(f"{peer} differs by {np.max(np.abs(ours - theirs)):.2g}", file=sys.stderr)
        if not agreed:
            sys.exit(f"no peer confirms our {task}")
        return peers


def compare(name: str, tasks: list[str], seconds: float) -> Iterator[str]:
    """A line of the table for one long sequence, and one for a batch. A speed-up short of its aim is bold."""
    for batch in (False, True):
        job, cells, slowest_start = Job(name, batch), [], 0.0
        aim = TABLE[name].batch_target if batch else TABLE[name].long_target
        for task in tasks:
            ours, start = job.ours(task), time.process_time()
            result, slowest_start = ours(), max(slowest_start, time.process_time() - start)
            times = race({"ours": ours, **job.checked_peers(task, result)}, seconds, time.process_time)
            mine, peer = times.pop("ours"), min(times, key=times.__getitem__)
            ratio = f"{times[peer] / mine:.1f}×"
            ratio = ratio if times[peer] >= aim * mine else f"**{ratio}**"
            cells.append(f"{ratio} {peer[0]} ({mine / len(job.data) * 1e9:,.1f})")
        data = "batch" if batch else "long"
        yield f"| {name} | {data} | {aim}× | {' | '.join(cells)} | {slowest_start:.1f} |"


def short_calls(tasks: list[str], seconds: float) -> Iterator[str]:
    job = Job("gaussian-4", batch=False, rows=10)
    for task in tasks:
        ours = job.ours(task)
        peers = job.checked_peers(task, ours())
        peers["dynamax from NumPy"] = job.workload.dynamax_from_numpy(task, job.data, job.lengths)
        peers["dynamax from NumPy"]()
        times = race({"ours": ours, **peers}, seconds)
        listed = ", ".join(f"{name} {value * 1e6:.1f} us" for name, value in times.items())
        yield f"10 rows, {task}: {listed}"


@contextmanager
def every_core() -> Iterator[None]:
    os.sched_setaffinity(0, CORES)
    yield
    os.sched_setaffinity(0, {max(CORES)})


def two_threads(tasks: list[str], seconds: float) -> Iterator[str]:
    job = Job("gaussian-16", batch=True)
    job.data = np.tile(job.data, 8)
    for lengths, task in product([np.tile(job.lengths, 8), np.array([len(job.data)])], tasks):
        job.lengths = lengths
        with every_core():
            times = race({"one": job.ours(task), "two": job.ours(task, threads=2)}, seconds)
        yield f"two threads, {len(lengths)} sequences, {task}: {times['one'] / times['two']:.2f}x"


def guard(tasks: list[str], seconds: float) -> Iterator[str]:
    """The same work in each arithmetic of the underflow guard."""
    jobs = {name: Job("gaussian-16", batch=False) for name in ("scaled", "error bound", "logs")}
    for name in ("error bound", "logs"):  # a wide state that can be left, but never entered
        chains = jobs[name].workload
        chains.move[1:, 1] += chains.move[1:, 0]
        chains.move[1:, 0], chains.sds[0] = 0, 100
    jobs["logs"].data[-1] = 1e6  # only that state, long since underflowed, explains this
    for task in tasks:
        calls = {name: job.ours(task) for name, job in jobs.items()}
        for call in calls.values():
            call()
        times, per_row = race(calls, seconds, time.process_time), 1e9 / len(jobs["logs"].data)
        listed = ", ".join(f"{name} {value * per_row:.0f} ns" for name, value in times.items())
        yield f"guard, {task}: {listed}"


def limits(tasks: list[str], seconds: float) -> Iterator[str]:
    """Floors under a row with 256 states: just reading its matrix, and its multiply-adds in registers."""
    entries, rows = 256**2, 100
    i, j = Axis("i", entries), Axis("j", 8 * host().width)
    matrix, x, total = Tensor("matrix", [entries]), Tensor("x", [j.size]), Tensor("total", rows=True)
    read = [Scan([Let(total[t], matrix[i] * t, "sum")])]
    multiply = [Let(x[j], j), Scan([Let(x[j], x[j] * matrix[0] + 1)] * 16)]
    calls = {}
    for name, body, output, count in [
        ("reading", read, total, rows),
        ("multiply-adds", multiply, x, rows * entries // (16 * j.size)),
    ]:
        runner = prepare(Program(parameters=[matrix], body=body, outputs=[output]))
        calls[name] = partial(runner.bind({"matrix": np.full(entries, 0.5)}), {}, [count])
    times = race(calls, seconds)
    yield "256 states: " + ", ".join(f"{name} {value / rows * 1e9:.0f} ns" for name, value in times.items())


def main() -> None:
    extras = {"short": short_calls, "threads": two_threads, "guard": guard, "limits": limits}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join([*TABLE, *extras])}")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--seconds", type=float, default=0.7, help="the time spent on each figure")
    arguments = parser.parse_args()
    print("Speed-up over the best of dynamax (d), hmmlearn (h) and statsmodels (s), and our ns a row.\n")
    print(f"| model | data | aim | {' | '.join(arguments.tasks)} | cold, s |")
    print("|---|---|" + "--:|" * (len(arguments.tasks) + 2))
    for name in arguments.rows or [*TABLE, *extras]:
        for line in extras.get(name, partial(compare, name))(arguments.tasks, arguments.seconds):
            print(line, flush=True)


if __name__ == "__main__":
    main()
