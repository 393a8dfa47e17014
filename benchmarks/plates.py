"""Fits of models with plates, in CPU seconds: a random intercept beside statsmodels, and crossed effects."""

import resource
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.regression.mixed_linear_model import MixedLM

import symbcpd as sc

INTERCEPT = {
    "plates": {"Group": {}, "Row": {"links": ["Group"]}},
    "parameters": {"a": 0, "b": 0, "spread": 1, "noise": 1},
    "nodes": {
        "U": {"plate": "Group", "cpd": "Normal(0, spread)"},
        "x": {"plate": "Row", "input": True},
        "Y": {"plate": "Row", "parents": ["U", "x"], "cpd": "Normal(a + b*x + U, noise)"},
    },
}


def timed(job: Callable[..., Any], data: Any, repeats: int = 1) -> tuple[float, Any]:
    times = []
    for _ in range(repeats):
        start, result = time.process_time(), job(data)
        times.append(time.process_time() - start)
    return min(times), result


def crossed(random: np.random.Generator, students: int, courses: int, rows: int) -> None:
    who, what = random.integers(students, size=rows), random.integers(courses, size=rows)
    score = 3 + 0.8 * random.normal(size=students)[who] - 0.7 * random.normal(size=courses)[what]
    frame = pd.DataFrame({"Student": who, "Course": what, "Score": score + random.normal(size=rows)})
    seconds, fit = timed(sc.load("students-and-courses").fit, frame)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{rows:,} crossed ratings: {seconds:.2f} s, {peak:.2f} GB at the peak; {fit!r}")


def with_statsmodels(frame: pd.DataFrame) -> Any:
    design = np.column_stack([np.ones(len(frame)), frame.x])
    return MixedLM(frame.Y.to_numpy(), design, frame.Group.to_numpy()).fit(reml=False)


def intercept(random: np.random.Generator, groups: int, size: int) -> None:
    group, x = np.repeat(np.arange(groups), size), random.normal(size=groups * size)
    y = 5 + 2 * x + 1.5 * random.normal(size=groups)[group] + 0.7 * random.normal(size=len(x))
    frame = pd.DataFrame({"Group": group, "x": x, "Y": y})
    ours, fit = timed(sc.Model.from_dict(INTERCEPT).fit, frame, 4)
    theirs, peer = timed(with_statsmodels, frame, 2)
    print(
        f"{groups:,} groups of {size}: {ours:.3f} s, {theirs / ours:.1f} times as fast as MixedLM; "
        f"log-likelihood higher by {fit.loglik - peer.llf:.1e}"
    )


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    crossed(generator, 20, 10, 100)
    crossed(generator, 3000, 1000, 100_000)
    for shape in (20, 10), (100, 10), (1000, 10):
        intercept(generator, *shape)
