"""Dates and identifiers stay with results, and forecasts continue them as pandas would."""

import csv
import datetime
import gzip
import io
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

import symbcpd as sc
from symbcpd.cli.main import main

LEVEL = {"parents": ["X[t-1]"], "initial": "Normal(0, 1)", "cpd": "Normal(X[t-1], 1)"}
MODEL = sc.Model.from_dict({"nodes": {"X": LEVEL, "Y": {"parents": ["X"], "cpd": "Normal(X, 1)"}}})
FREQUENCIES = [
    "D",
    "2D",
    "B",
    "W-TUE",
    "2W",
    "MS",
    "ME",
    "BME",
    "BMS",
    "QS",
    "QE",
    "YE",
    "h",
    "15min",
    "bh",
    "250ms",
]


def forecast(columns, steps=3):
    rows = len(next(iter(columns.values())))
    return MODEL.predict(columns | {"Y": np.zeros(rows)}, steps=steps)


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
@pytest.mark.parametrize("frequency", FREQUENCIES)
def test_a_forecast_continues_a_range_of_dates(frequency, zone):
    whole = pd.date_range(
        "2024-03-18", periods=40 + 300 * (frequency in ("h", "bh")), freq=frequency, tz=zone
    )
    past, future = whole[:30], whole[30:]
    frame = pd.DataFrame({"Y": np.zeros(30)}, index=pd.DatetimeIndex(past.tolist(), name="when"))
    assert MODEL.predict(frame, steps=len(future)).to_pandas().index.tolist() == future.tolist()
    table = pl.from_pandas(frame.reset_index())
    found = MODEL.predict(table, steps=len(future)).to_polars()
    assert found.schema["when"] == table.schema["when"] and found["when"].to_list() == future.tolist()


@pytest.mark.parametrize(
    ("past", "future"),
    [
        (["2023Q2", "2023Q3", "2023Q4"], ["2024Q1", "2024Q2"]),
        (["2023-10", "2023-11", "2023-12"], ["2024-01", "2024-02"]),
        (["Oct 2023", "Nov 2023", "Dec 2023"], ["Jan 2024", "Feb 2024"]),
        (["26/02/2024", "27/02/2024", "28/02/2024"], ["29/02/2024", "01/03/2024"]),
        (["2/26/2024", "2/27/2024", "2/28/2024"], ["2/29/2024", "3/1/2024"]),
        (
            ["2024-01-31 21:00", "2024-01-31 22:00", "2024-01-31 23:00"],
            ["2024-02-01 00:00", "2024-02-01 01:00"],
        ),
        (["2020-W51", "2020-W52", "2020-W53"], ["2021-W01", "2021-W02"]),
        (["2024-03-03", "2024-03-02", "2024-03-01"], ["2024-03-04", "2024-03-05"]),
        (["1. Oktober 2023", "1. November 2023", "1. Dezember 2023"], ["2024-01-01", "2024-02-01"]),
        ([20240129, 20240130, 20240131], [20240201, 20240202]),
        ([1700000000, 1700000060, 1700000120], [1700000180, 1700000240]),
        ([1990, 1991, 1992], [1993, 1994]),
        ([0.1, 0.2, 0.3], [0.4, 0.5]),
        (
            [datetime.date(2024, 1, day) for day in (29, 30, 31)],
            [datetime.date(2024, 2, day) for day in (1, 2)],
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::symbcpd.DataWarning")
def test_a_forecast_spells_its_dates_as_the_data_does(past, future):
    assert forecast({"date": past}, 2).index["date"].tolist() == future


def test_a_forecast_continues_periods_parts_of_dates_and_each_sequence():
    frame = pd.DataFrame({"Y": np.zeros(3)}, index=pd.period_range("2023Q2", periods=3, freq="Q"))
    assert (
        MODEL.predict(frame, steps=2).to_pandas().index.equals(pd.period_range("2024Q1", periods=2, freq="Q"))
    )
    found = forecast({"year": [2023] * 3, "month": [10, 11, 12]}, 2).index
    assert found["year"].tolist() == [2024, 2024] and found["month"].tolist() == [1, 2]
    panel = {"sequence": list("ababab"), "site_id": [7, 9] * 3, "year": [2000, 1990, 2001, 1991, 2002, 1992]}
    found = forecast(panel, 2).to_pandas()[["sequence", "site_id", "year", "step"]]
    assert found.values.tolist() == [
        ["a", 7, 2003, 1],
        ["a", 7, 2004, 2],
        ["b", 9, 1993, 1],
        ["b", 9, 1994, 2],
    ]


def test_a_forecast_counts_skipped_steps_and_invents_no_times_for_events():
    with pytest.warns(sc.DataWarning):
        months = forecast({"date": ["2024-01", "2024-02", "2024-03", "2024-05"]}, 1)
        events = forecast({"date": ["2024-01-01", "2024-01-09", "2024-01-12", "2024-02-20", "2024-02-25"]})
    assert months.index["date"].tolist() == ["2024-06"] and events.index == {}


def test_results_keep_dates_and_identifiers_but_no_measurements():
    days = np.array(["2024-01-03", "2024-01-01", "2024-01-02"], "M8[D]")
    data = {"date": days, "id": ["c", "a", "b"], "rain": [0.5, 0.1, 0.2], "Y": [3.0, 1, 2]}
    smoothed, pairs = MODEL.smooth(data), MODEL.pairwise(pl.DataFrame(data))
    days[0] = "1999-01-01"
    assert smoothed.to_polars().columns == ["date", "id", "X.mean", "X.sd"]
    assert str(smoothed.index["date"][0]) == "2024-01-03" and smoothed["X"].mean.argmax() == 0
    assert pairs.to_pandas()["id"].tolist() == ["c", "b"]


def test_the_command_reads_gzip_from_standard_input_and_writes_the_dates(tmp_path, monkeypatch):
    MODEL.save(model := tmp_path / "level.toml")
    text = gzip.compress(b"Datum;Y\n30.01.2024;1,5\n31.01.2024;2\n01.02.2024;2,5\n")
    for command, dates in (
        ("filter", ["30.01.2024", "31.01.2024", "01.02.2024"]),
        ("predict", ["02.02.2024"]),
    ):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text)))
        assert not main([command, str(model), "-", "-o", str(out := tmp_path / f"{command}.csv")])
        assert [row["Datum"] for row in csv.DictReader(out.read_text().splitlines())] == dates
    (damaged := tmp_path / "damaged.csv.gz").write_bytes(text[:-12])
    with pytest.raises(sc.DataError, match="gzipped file is damaged"):
        MODEL.loglik(damaged)
