"""Dated series that are cut up, reordered and respelled at random, against the series that they came from.

Most of a series' rows may be dropped, and then its steps may be past recovery. A reading is only wrong if
it differs and says nothing. Two or three dates that are a usual step apart show no dropped row.

Run: python -m tests.searches.dates COUNT [FIRST_SEED]
"""

import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

import symbcpd as sc
from symbcpd.formats.data import read

WALK = {"X": {"parents": ["X[t-1]"], "initial": "Normal(0, 1)", "cpd": "Normal(X[t-1], 1)"}}
NETWORK = sc.Model.from_dict({"nodes": WALK}).network
TIMES = {"s": " %H:%M:%S", "5min": " %H:%M", "h": " %I:%M %p", "6h": " %H:%M"}
STEPS = [*TIMES, "D", "D", "B", "B", "W", "MS", "ME", "QS", "QE", "YS", "YE"]
DATES = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d %b %Y", "%Y/%m/%d"]


def case(seed):
    """A frame, its step, and X as it should be read. A dropped trading day is a holiday, and no step."""
    rng = np.random.default_rng(seed)
    step, share = rng.choice(STEPS), rng.choice([0, 0.03, 0.1, 0.3, rng.choice([0.7, 0.95])])
    parts, expected = [], {}
    for label in range(rng.choice([1, 1, 3])):
        start = pd.Timestamp("1985-01-01") + pd.Timedelta(days=int(rng.integers(12000)))
        periods = int(rng.integers(12, 40 if "Y" in step else 150))
        times = pd.date_range(
            start, periods=periods * (10 if share > 0.9 and step[0] not in "MQY" else 1), freq=step
        )
        x = rng.normal(size=len(times)).round(4)
        kept = rng.random(len(times)) >= (min(share, 0.1) if step == "B" else share)
        kept[[0, -1]] = True
        parts.append(pd.DataFrame({"date": times, "X": x, "sequence": label})[kept])
        expected[label] = x[kept] if step == "B" else np.where(kept, x, np.nan)
    frame = pd.concat(parts, ignore_index=True)
    frame = [frame, frame[::-1], frame.sample(frac=1, random_state=seed), frame.sort_values("date")][
        rng.integers(4)
    ]
    return frame, step, np.concatenate([expected[label] for label in frame.sequence.unique()]), rng


def outcome(seed, folder):
    frame, step, expected, rng = case(seed)
    form = rng.choice(["index", "polars", "csv", "csv"])
    if form == "csv":
        data = Path(folder, "d.csv")
        frame.to_csv(data, index=False, date_format=rng.choice(DATES) + TIMES.get(step, ""))
    else:
        data = frame.set_index(["sequence", "date"]) if form == "index" else pl.from_pandas(frame)
    try:
        with warnings.catch_warnings(record=True, action="always", category=sc.DataWarning) as said:
            found = read(NETWORK, data).columns["X"]
    except sc.DataError:
        return "refused"
    if np.array_equal(found, expected, equal_nan=True):
        return "right"
    return "warned" if said else "too short" if len(frame) < 4 else "wrong"


def search(count, first=0):
    """The outcome for each seed."""
    with tempfile.TemporaryDirectory() as folder:
        return {seed: outcome(seed, folder) for seed in range(first, first + count)}


if __name__ == "__main__":
    outcomes = search(*map(int, sys.argv[1:]))
    print(
        dict(Counter(outcomes.values())), {seed: each for seed, each in outcomes.items() if each == "wrong"}
    )
