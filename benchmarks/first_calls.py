"""Time whole scripts, from the start of the process to the answer, with no compiled code at hand.

    SYMBCPD_TEST_DATA=FOLDER python benchmarks/first_calls.py [JOB ...] [--limit SECONDS] [--smallest]

The scripts are in first_call_jobs.py, and use default options. A time is processor seconds on one core, and
takes in the imports. The answers, ours and the peer's, show whether both reached the same optimum.
"""

import argparse
import compileall
import os
import resource
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from first_call_jobs import JOBS

SCRIPT = Path(__file__).with_name("first_call_jobs.py")
SETTINGS = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "SYMBCPD_CACHE": ""}


class Run(NamedTuple):
    seconds: float
    megabytes: float
    answer: float


def run(arguments: list[str], limit: int) -> Run | None:
    """None if the script failed, or passed `limit` processor seconds."""

    def confine() -> None:
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        resource.setrlimit(resource.RLIMIT_CPU, (limit, limit))

    command = [sys.executable, SCRIPT, *arguments]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, env=os.environ | SETTINGS, preexec_fn=confine
    ) as child:
        printed = child.stdout.read()
        _, status, use = os.wait4(child.pid, 0)
    return None if status else Run(use.ru_utime + use.ru_stime, use.ru_maxrss / 1024, float(printed))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(JOBS)}")
    parser.add_argument("--limit", type=int, default=60, help="seconds after which a script is stopped")
    parser.add_argument("--smallest", action="store_true", help="only each job's first size")
    options = parser.parse_args()
    # pip writes the bytecode of the peers, but not that of an editable install.
    compileall.compile_dir(SCRIPT.parents[1] / "symbcpd", quiet=1)
    print("| Script | Size | Seconds | MB | Peer | Its seconds | Speed-up | Our answer | The peer's |")
    print("|---|---|--:|--:|---|--:|--:|--:|--:|")
    for name in options.jobs or JOBS:
        job = JOBS[name]
        for size in job.sizes[: 1 if options.smallest else None]:
            ours = run([name, str(size)], options.limit)
            peer = job.peer and run([name, str(size), "peer"], options.limit)
            cells = [
                job.title,
                f"{size:,} {job.axis}",
                f"{ours.seconds:.1f}" if ours else f"none in {options.limit}",
                f"{ours.megabytes:,.0f}" if ours else "",
                job.peer_name,
                f"{peer.seconds:.1f}" if peer else "",
                f"{peer.seconds / ours.seconds:.2g}×" if ours and peer else "",
                *(f"{each.answer:.7g}" if each and job.peer else "" for each in (ours, peer)),
            ]
            print("|", " | ".join(cells), "|", flush=True)
            if not ours:
                break


if __name__ == "__main__":
    main()
