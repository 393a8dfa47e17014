"""Time `model.query` against pyAgrum's LazyPropagation on the nine BIF networks of the bnlearn repository.

    python benchmarks/queries.py FOLDER [--only alarm water] [--part single batch cold]

FOLDER holds the .bif files. The cases are drawn from each network, and come as labels. Both sides have one
thread, and their answers are compared. pyAgrum keeps its engine and targets, and is given each case's
evidence; both fetch every posterior. Times are CPU times: the median over cases for a single query, and
the least of several runs for a batch. "cold" is a new process, with no cache of compiled code,
from its start to all marginals; its peak memory is read from Linux's /proc.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyagrum
from timing import least_time

import symbcpd as sc

NETWORKS = ("asia", "child", "insurance", "alarm", "hailfinder", "hepar2", "win95pts", "water", "andes")
BATCHED = ("alarm", "hepar2", "win95pts")
CASES, SINGLES = 100_000, 30
COLD = """
import re, sys, time, symbcpd as sc
sc.load(sys.argv[1]).query(evidence=dict(zip(sys.argv[2::2], sys.argv[3::2])))
print(time.process_time(), int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024)
"""


def questions(model: sc.Model) -> Iterator[tuple[str, list[str], list[str]]]:
    """A label, the targets, and the observed nodes."""
    parents = {parent for name in model for parent in model[name].parents}
    leaves = [name for name in model if name not in parents]
    root = next(name for name in model if not model[name].parents and name in parents)
    yield "1 root | 5 leaves", [root], leaves[-5:]
    yield "1 root | all leaves", [root], leaves
    yield "all | all leaves", [name for name in model if name in parents], leaves


def peer_of(model: sc.Model) -> pyagrum.BayesNet:
    """By way of our own BIF, since pyAgrum cannot parse the labels of `child`."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        model.save(path := os.path.join(folder, "network.bif"))
        return pyagrum.loadBN(path)


def compare(model: sc.Model, targets: list[str], data: dict[str, np.ndarray]) -> tuple[float, float]:
    """The seconds that pyAgrum and we take for one case."""
    engine = pyagrum.LazyPropagation(peer_of(model))
    engine.setNumberOfThreads(1)
    engine.setTargets(set(targets))
    kernel = model.compile(threads=1, backend="native")

    def theirs(case: dict[str, int]) -> list:
        engine.setEvidence(case)
        engine.makeInference()
        return [engine.posterior(name) for name in targets]

    def ours(case: dict[str, str]) -> list:
        result = kernel.query(targets, case)
        return [result[name].probabilities for name in targets]

    labelled = [{name: str(column[row]) for name, column in data.items()} for row in range(SINGLES)]
    numbered = [{name: model[name].states.index(state) for name, state in case.items()} for case in labelled]
    for expected, found in zip(theirs(numbered[0]), ours(labelled[0]), strict=True):
        np.testing.assert_allclose(found, expected.toarray(), atol=1e-6)
    return (
        statistics.median(least_time(partial(theirs, case), 1) for case in numbered),
        statistics.median(least_time(partial(ours, case), 1) for case in labelled),
    )


def batch(model: sc.Model, targets: list[str], data: dict[str, np.ndarray]) -> float:
    """Our seconds for each of many cases."""

    def ours() -> list:
        result = model.query(targets, data, threads=1, backend="native")
        return [result[name].probabilities for name in targets]

    return least_time(ours, 6) / CASES


def cold(path: Path, case: dict[str, str]) -> str:
    arguments = [sys.executable, "-c", COLD, str(path), *(part for pair in case.items() for part in pair)]
    printed = subprocess.check_output(arguments, env=os.environ | {"SYMBCPD_CACHE": ""}, text=True)
    return "{:.2f} s, {:.0f} MB".format(*map(float, printed.split()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=NETWORKS, choices=NETWORKS)
    parser.add_argument("--part", nargs="+", default=["single", "batch", "cold"])
    options = parser.parse_args()
    pyagrum.setNumberOfThreads(1)
    for network in options.only:
        model = sc.load(path := options.folder / f"{network}.bif")
        batched = "batch" in options.part and network in BATCHED
        drawn = model.sample(CASES if batched else SINGLES, seed=0)
        for label, targets, observed in questions(model):
            data, line = {name: drawn[name] for name in observed}, f"{network:<11}{label:<21}"
            if "single" in options.part or batched:
                theirs, ours = compare(model, targets, data)
                line += f"pyAgrum {theirs * 1e6:8.0f} us   single {ours * 1e6:7.0f} us {theirs / ours:6.1f}x"
                if batched:
                    each = batch(model, targets, data)
                    line += f"   batch {each * 1e9:6.0f} ns {theirs / each:6.0f}x"
            if "cold" in options.part and len(targets) > 1:
                line += f"   cold {cold(path, {name: str(column[0]) for name, column in data.items()})}"
            print(line, flush=True)


if __name__ == "__main__":
    main()
