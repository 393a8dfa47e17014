"""Time streams, and show that 10 million rows take linear time and flat memory, on one core (Linux).

    python benchmarks/streams.py [ROW ...] [--rows N]

The rows are those of kernels.py. "Growth" is the rise in resident memory after the first tenth of the rows;
for `loglik`, the most that it allocates beside the data.
"""

import argparse
import resource
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from kernels import Job  # first, since it pins the threads

# isort: split
import numpy as np
from timing import least_time

BLOCK = 10_000
SINGLE_ROWS = 100_000


def resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def in_tenths(tenth: Callable[[], object], rows: int) -> str:
    tenth()  # compiles
    times, start = [], resident()
    for _ in range(10):
        begin = time.process_time()
        tenth()
        times.append((time.process_time() - begin) * 1e10 / rows)
    return f"{rows:,} | {times[0]:,.0f} | {times[-1]:,.0f} | {(resident() - start) / 2**20:.1f}"


def measure(name: str, rows: int) -> Iterator[str]:
    job = Job(name, batch=False, rows=BLOCK)
    kernel = job.workload.model().compile(observed=["Y"], threads=1, backend="native")
    whole = np.resize(job.data, (rows, *job.data.shape[1:]))
    first, every = (
        least_time(partial(kernel.loglik, {"Y": whole[:count]})) * 1e9 / count for count in (rows // 10, rows)
    )
    tracemalloc.start()
    kernel.loglik({"Y": whole})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    yield f"| {name} | `loglik` | {rows:,} | {first:,.0f} | {every:,.0f} | {peak / 2**20:.1f} |"

    block = least_time(partial(kernel.filter, {"Y": job.data})) * 1e9 / BLOCK
    yield f"| {name} | `filter`, of one block | {BLOCK:,} | {block:,.0f} | | |"

    def feed(take: Callable[[dict[str, np.ndarray]], object], pieces: np.ndarray) -> None:
        for piece in pieces:
            take({"Y": piece})

    blocks = whole[: rows // 10].reshape(-1, *job.data.shape)
    for lag, count in ((0, rows), (5, rows // 10)):
        part = partial(feed, kernel.stream(lag).extend, blocks[: count // 10 // BLOCK])
        yield f"| {name} | `extend`, lag {lag} | {in_tenths(part, count)} |"
    for lag in (0, 5):
        part = partial(feed, kernel.stream(lag).update, whole[: SINGLE_ROWS // 10])
        yield f"| {name} | `update`, lag {lag} | {in_tenths(part, SINGLE_ROWS)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="ROW", default=["gaussian-4", "kalman-4-2"])
    parser.add_argument("--rows", type=int, default=10**7, help="a multiple of a million")
    arguments = parser.parse_args()
    print("| model | call | rows | ns a row, at first | at last | growth, MiB |\n|---|---|--:|--:|--:|--:|")
    for name in arguments.models:
        for line in measure(name, arguments.rows):
            print(line, flush=True)


if __name__ == "__main__":
    main()
