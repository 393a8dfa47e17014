"""Time and memory of every public call and command, at its usual size and at ten times that.

    python benchmarks/width.py [WORD ...] [--limit SECONDS]

With words, only the workloads whose names hold one of them run. Its tables are in docs/benchmarks.md.

Each workload and size has a process, a folder and an empty kernel cache of its own. A call is cold the first
time, with the libraries imported, and warm the second. A command is a new process both times, so only the
cache is warm. Times are processor seconds on one thread. Memory is the process's peak, with the libraries
and the inputs in it.
"""

import argparse
import gc
import multiprocessing
import os
import pkgutil
import resource
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import chdir
from typing import Any, NamedTuple

from width_workloads import CALLS, COMMANDS, Workload

import symbcpd.api

_MEGABYTE = 2**20 if sys.platform == "darwin" else 2**10
_LIBRARIES = [
    "matplotlib.figure",
    "pandas",
    "pyarrow.compute",
    "pyarrow.csv",
    "scipy.optimize",
    "llvmlite.binding",
]


class Figures(NamedTuple):
    cold: float
    warm: float
    megabytes: float


def in_a_new_process(work: Callable[..., Any], *arguments: Any) -> Any:
    """This process imports nothing heavy, since a command's peak memory starts from its parent's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(work, *arguments).result()


def call_twice(index: int, size: int, folder: str, limit: int) -> Figures:
    call, times = CALLS[index].prepare(size), []
    os.environ["SYMBCPD_CACHE"] = folder
    gc.freeze()  # Or the first collection would copy every page that this process shares with its parent.
    signal.alarm(limit)
    for _ in range(2):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return Figures(*times, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _MEGABYTE)


def measure_call(index: int, size: int, folder: str, limit: int) -> Figures | None:
    try:
        return in_a_new_process(call_twice, index, size, folder, limit)
    except BrokenProcessPool:
        return None


def command_line(index: int, size: int) -> str:
    return COMMANDS[index].prepare(size)


def measure_command(index: int, size: int, folder: str, limit: int) -> Figures | None:
    words = shlex.split(in_a_new_process(command_line, index, size))
    words = [sys.executable, *(words[1:] if words[0] == "python" else ["-m", *words])]
    uses = []
    for _ in range(2):
        with subprocess.Popen(
            words,
            stdout=subprocess.DEVNULL,
            env=os.environ | {"SYMBCPD_CACHE": folder},
            preexec_fn=lambda: signal.alarm(limit),
        ) as process:
            _, status, use = os.wait4(process.pid, 0)
        if os.WIFSIGNALED(status):
            return None
        if status:
            raise SystemExit(f"{shlex.join(words)} failed")
        uses.append(use)
    cold, warm = (use.ru_utime + use.ru_stime for use in uses)
    return Figures(cold, warm, max(use.ru_maxrss for use in uses) / _MEGABYTE)


def duration(seconds: float) -> str:
    if seconds >= 0.1:
        return f"{seconds:.{1 if seconds >= 1 else 2}f} s"
    return f"{seconds * 1e3:.{0 if seconds >= 0.01 else 1 if seconds >= 0.001 else 2}f} ms"


def print_table(title: str, workloads: list[Workload], measure: Callable[..., Any], options: Any) -> None:
    print(f"\n| {title} | Usual size | Cold | Warm | MB | ×10 cold | ×10 warm | ×10 MB |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for index, (name, usual, unit, _) in enumerate(workloads):
        if options.words and not any(word in name for word in options.words):
            continue
        cells = [name, f"{usual:,} {unit}" if usual else ""]
        for size in (usual, 10 * usual) if usual else (usual,):
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                found = measure(index, size, folder, options.limit)
            if found is None:
                cells += [f"over {options.limit} s", "", ""]
            else:
                cells += [duration(found.cold), duration(found.warm), f"{found.megabytes:,.0f}"]
        print("|", " | ".join([*cells, "", "", ""][:8]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("words", nargs="*")
    parser.add_argument("--limit", type=int, default=120, help="seconds after which a workload is stopped")
    options = parser.parse_args()
    home = os.path.dirname(os.path.dirname(symbcpd.__file__))
    os.environ |= {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": home}
    modules = [module.name for module in pkgutil.iter_modules(symbcpd.api.__path__, "symbcpd.api.")]
    multiprocessing.set_forkserver_preload([*modules, *_LIBRARIES])
    print_table("Command", COMMANDS, measure_command, options)
    print_table("Call", CALLS, measure_call, options)


if __name__ == "__main__":
    main()
